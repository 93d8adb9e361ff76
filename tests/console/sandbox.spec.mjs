// A project's sandbox, on its page.
import { mkdirSync } from "node:fs";
import { join } from "node:path";

import { button, confirm, dialog, expect, test } from "./world.mjs";

test("a project's page shows what its agents see, and changes it", async ({ page, w }) => {
  const [sandbox, docs] = [page.locator("#sandbox"), join(w.scratch, "docs")];
  mkdirSync(docs);
  await w.open(page, "/projects/api");
  await expect(sandbox).toContainText(join(w.scratch, "api"));

  await button(sandbox, "Change…").click();
  await dialog(page).getByLabel("Also read").fill(w.data);
  await button(dialog(page), "Save").click();
  await expect(dialog(page).getByRole("alert")).toContainText(/Also read.*data folder/);
  await dialog(page).getByLabel("Also read").fill(` ${docs} \n\n`);
  await dialog(page).getByLabel("Local ports").fill("5432, 6379");
  await confirm(page, "Save");
  await expect(sandbox).toContainText(docs);
  expect(await w.api("GET", "/projects/api")).toMatchObject({ readPaths: [docs], localPorts: [5432, 6379] });

  await button(sandbox, "Change…").click();
  await dialog(page).getByLabel("Confine its agents").uncheck();
  await confirm(page, "Save");
  await expect(sandbox).toContainText("not confined");
  expect(await w.api("GET", "/projects/api")).toMatchObject({ confine: false, readPaths: [docs] });
});
