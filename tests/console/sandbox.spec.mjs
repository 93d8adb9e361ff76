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
  await dialog(page).getByLabel("Local ports").fill("70000");
  await button(dialog(page), "Save").click();
  await expect(dialog(page).getByRole("alert")).toContainText(
    "“Local ports” must be a whole number from 0 to 65535, not 70000",
  );
  await dialog(page).getByLabel("Local ports").fill("5432, 6379");
  await confirm(page, "Save");
  await expect(sandbox).toContainText(docs);
  expect(await w.api("GET", "/projects/api")).toMatchObject({ readPaths: [docs], localPorts: [5432, 6379] });

  await w.api("PATCH", "/projects/api", { t3Tools: ["previews"] });
  await button(sandbox, "Change…").click();
  await dialog(page).getByLabel("previews").uncheck();
  await dialog(page).getByLabel("Confine its agents").uncheck();
  await confirm(page, "Save");
  await expect(sandbox).toContainText("not confined");
  const { confine, readPaths, t3Tools } = await w.api("GET", "/projects/api");
  expect([confine, readPaths, t3Tools]).toEqual([false, [docs], undefined]);
});
