// A project's network. A refused name is never looked up, so nothing here leaves the machine.
import { execFileSync } from "node:child_process";

import { button, confirm, dialog, expect, HALLPASS, test } from "./world.mjs";

test("a refused host is allowed or dismissed in one click, and the project's page lists it", async ({ page, w }) => {
  const curl = ["curl", "--noproxy", "*", "own.test", "all.test", "no.test"];
  execFileSync(HALLPASS, ["--data-dir", w.data, "project", "shell", "api", "--", ...curl], { stdio: "pipe" });
  await w.open(page, "/attention");
  for (const [host, answer] of [
    ["own.test", "Allow"],
    ["all.test", "Allow for all projects"],
    ["no.test", "Dismiss"],
  ]) {
    const card = page.locator(".attention", { hasText: host });
    await expect(async () => {
      await button(card, answer).click({ timeout: 1000 });
      await expect(card).toBeHidden({ timeout: 1000 });
    }).toPass();
  }
  const lists = { hosts: ["own.test"], everyProject: ["all.test"], dismissed: ["no.test"], refused: [] };
  expect(await w.api("GET", "/projects/api/network")).toMatchObject(lists);

  const network = page.locator("#network");
  await page.evaluate(() => (globalThis.location.hash = "/projects/api"));
  await expect(network).toContainText(/own\.test.*all\.test/s);
  await button(network, "Change…").click();
  await dialog(page).getByRole("textbox").fill("a.test/path");
  await button(dialog(page), "Save").click();
  await expect(dialog(page).getByRole("alert")).toContainText("is not a host");
  await dialog(page).getByRole("textbox").fill(" Docs.test \n\n*.b.test:22");
  await dialog(page).getByRole("combobox").selectOption("open");
  await confirm(page, "Save");
  expect(await w.api("GET", "/projects/api")).toMatchObject({ network: "open", hosts: ["docs.test", "*.b.test:22"] });
});
