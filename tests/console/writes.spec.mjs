// A change is made once, and only to what the person saw.
import { mkdirSync } from "node:fs";
import { join } from "node:path";

import { button, choose, confirm, dialog, expect, test } from "./world.mjs";

const alert = (page) => dialog(page).getByRole("alert");

/** Lets the next request to `path` take effect, and loses its response. */
function loseResponse(page, path) {
  return page.route(
    `**${path}`,
    async (route) => {
      expect((await route.fetch()).ok()).toBe(true);
      await route.abort();
    },
    { times: 1 },
  );
}

test("a stale Edit is refused, shows the narrowing, and keeps the user's own change", async ({ page, w }) => {
  const { id } = await w.grant("planner", ["api", "web"]);
  await w.open(page, `/grants/${id}`);
  await button(page, "Edit…").click();
  await dialog(page).getByRole("checkbox", { name: "read" }).uncheck();
  const narrowed = await w.api("POST", `/grants/${id}/attenuate`, { targetProjectIds: ["api"] });

  await button(dialog(page), "Save").click();
  await expect(alert(page)).toContainText(/NOT changed.*Projects: was api, web, now api\./);
  expect((await w.api("GET", `/grants/${id}`)).token).toBe(narrowed.token);
  await confirm(page, "Save");
  expect(await w.api("GET", `/grants/${id}`)).toMatchObject({
    targetProjectIds: ["api"],
    operations: ["list", "send", "wait", "reply"],
  });
});

test("a stale dialog of a thread or a project is refused, but a new message makes none stale", async ({ page, w }) => {
  await w.api("PATCH", "/threads/planner", { runtimeMode: "auto" });
  await w.open(page, "/threads/planner");
  await choose(page, "Agent and modes…");
  await w.api("PATCH", "/threads/planner", { runtimeMode: "approval-required" });
  await button(dialog(page), "Save").click();
  await expect(alert(page)).toContainText(/Runtime mode: was auto.*now approval-required/);
  await w.say("planner", "hello");
  await confirm(page, "Save");
  expect((await w.api("GET", "/threads/planner")).runtimeMode).toBe("approval-required");

  await page.goto(`${w.url}/#/projects/web`);
  await button(page, "Edit…").click();
  await expect(dialog(page)).toBeVisible();
  await w.api("PATCH", "/projects/web", { name: "Shop" });
  await button(dialog(page), "Save").click();
  await expect(alert(page)).toContainText("Name: was web, now Shop.");
  expect((await w.api("GET", "/projects/web")).name).toBe("Shop");
});

test("a Send whose response is lost keeps its draft and attachment, and a retry makes one", async ({ page, w }) => {
  const draft = page.getByLabel("Message");
  const texts = async () => (await w.items("/threads/planner/queue")).map((it) => it.text);
  await w.open(page, "/threads/planner");
  await button(page, "Attach a thread").click();
  await dialog(page).getByRole("button", { name: "Worker" }).click();
  await draft.fill("yes");
  await loseResponse(page, "/messages");
  await button(page, "Send").click();
  await expect(page.locator("#composer").getByRole("alert")).toContainText("NOT confirmed.");

  await page.reload();
  await expect(page.locator(".chips")).toHaveText("Worker");
  await button(page, "Send").click();
  await expect(draft).toHaveValue("");
  await expect(page.locator(".chips")).toBeEmpty();
  expect(await w.items("/threads/planner/queue")).toMatchObject([{ text: "yes", attachedThreadIds: ["worker"] }]);

  await draft.fill("yes");
  await button(page, "Send").click();
  await expect.poll(texts).toEqual(["yes", "yes"]);
});

test("a Grant whose response is lost is made once, even if its terms are then changed", async ({ page, w }) => {
  await w.open(page, "/threads/planner");
  await choose(page, "Grant access…");
  await dialog(page).getByRole("checkbox", { name: "api" }).check();
  await loseResponse(page, "/grant");
  await button(dialog(page), "Grant").click();
  await expect(alert(page)).toContainText("NOT confirmed.");
  await dialog(page).getByRole("checkbox", { name: "web" }).check();
  await button(dialog(page), "Grant").click();
  await expect(alert(page)).toContainText("earlier attempt");
  await dialog(page).getByRole("checkbox", { name: "web" }).uncheck();
  await confirm(page, "Grant");
  expect(await w.items("/grants")).toMatchObject([{ targetProjectIds: ["api"] }]);
});

test("a command that was always allowed asks again in a new folder", async ({ page, w }) => {
  await w.say("backend", "Run echo hello");
  await w.open(page, "/threads/backend");
  await button(page, "Always allow in this project").click();
  await expect(page.locator(".item.own")).toContainText("hello");

  await page.goto(`${w.url}/#/projects/api`);
  await button(page, "Edit…").click();
  mkdirSync(join(w.scratch, "moved"));
  await dialog(page).locator("[name=path]").fill(join(w.scratch, "moved"));
  await confirm(page, "Save");
  await w.say("backend", "Run echo hello");
  await page.goto(`${w.url}/#/threads/backend`);
  await expect(page.locator(".approval")).toContainText("echo hello");
  expect(await w.items("/allowed-commands")).toEqual([]);
});

test("signing in again leaves one row and one key", async ({ page, w }) => {
  const key = () => page.evaluate(() => localStorage.getItem("hallpass.key"));
  await w.open(page);
  const old = await key();
  await w.open(page, "/browsers");
  await expect.poll(key).not.toBe(old);
  await expect(page.locator("#page li")).toHaveText([/this one/]);
  expect((await fetch(`${w.url}/console/overview`, { headers: { authorization: `Bearer ${old}` } })).status).toBe(401);
});
