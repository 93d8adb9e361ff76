// The board of hand-offs, and the list of what waits for the user.
import { execSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";

import { button, choose, confirm, dialog, expect, test, visit } from "./world.mjs";

const DEFAULTS = ["list", "read", "send", "wait", "reply"];

test("the board follows a hand-off from the queue, through a question, to its result", async ({ page, w }) => {
  await w.grant("planner", ["api"]);
  await w.open(page);
  await visit(page, "Hand-offs");
  await w.planner.send("worker", "Add totals", { replyWhenDone: true });
  const row = page.locator(".handoff", { hasText: "Add totals" });
  await expect(row).toContainText(/Planner in hq.*Worker in api\s*queued/);
  const run = await w.worker.take();
  await w.worker.call("handoff_ask", { message: "With tax?", timeoutMs: 0 });
  await expect(row).toContainText(/working.*It asks its sender: With tax\?/);
  await w.worker.finish(run, "Done, with **tax**.");
  await expect(row).toContainText(/completed.*took under a minute/s);
  await row.locator("summary").click();
  await expect(row.locator(".prose strong")).toBeVisible();

  await w.planner.send("worker", "Add refunds");
  await button(page, "Open").click();
  await expect(page.locator(".handoff")).toHaveText([/Add refunds/]);
});

test("the board shows a worker's files, changes and budget, and its diff fits the screen", async ({ page, w }) => {
  const commit = "git -c user.name=Me -c user.email=me@example.com commit -q --allow-empty -m Begin";
  execSync(`git init -q && ${commit}`, { cwd: join(w.scratch, "api") });
  writeFileSync(join(w.scratch, "hq", "spec.md"), "");
  await w.api("PATCH", "/projects/api", { agents: ["scripted"] });
  await w.grant("planner", ["api"], { operations: [...DEFAULTS, "start"], maxTasks: 3 });
  const message = `Run touch first\nRun touch second\nRun echo ${"wide".repeat(50)} > notes.txt`;
  await w.planner.call("handoff_start", { projectId: "api", message, files: ["spec.md"] });

  await w.open(page, "/attention");
  await button(page, "Allow a prefix…").click();
  await dialog(page).getByLabel("Prefix").fill("touch");
  await confirm(page, "Allow");
  await expect(page.locator(".approval")).toContainText("echo wide");
  await button(page, "Allow this run's commands").click();

  await visit(page, "Hand-offs");
  await expect(page.locator(".handoff")).toContainText(/spec\.md.*3 files not committed.*1 of 3 tasks used/s);
  await button(page, "Show the diff").click();
  const line = dialog(page).locator(".added", { hasText: "widewide" });
  await expect(line).toBeVisible();
  expect(await line.evaluate((it) => it.scrollWidth <= it.ownerDocument.body.clientWidth)).toBe(true);
});

test("start and cancel must be ticked, and a project must list an agent to be started", async ({ page, w }) => {
  const start = () => w.planner.call("handoff_start", { projectId: "api", message: "Repeat", title: "Helper" });
  await w.open(page, "/threads/planner");
  await choose(page, "Grant access…");
  await dialog(page).getByRole("checkbox", { name: "api" }).check();
  await dialog(page).getByText("Operations, ceilings and budget").click();
  for (const name of ["start", "cancel"]) await expect(dialog(page).getByRole("checkbox", { name })).not.toBeChecked();
  await dialog(page).getByRole("checkbox", { name: "start" }).check();
  await expect(dialog(page).locator(".sentence")).toContainText("start new threads");
  await confirm(page, "Grant");
  expect(await w.items("/grants")).toMatchObject([{ operations: [...DEFAULTS, "start"] }]);
  expect((await start()).code).toBe("capability_denied");

  await page.goto(`${w.url}/#/projects/api`);
  await button(page, "Choose…").click();
  await dialog(page).getByLabel("Default agent").selectOption("scripted");
  await confirm(page, "Save");
  await expect(page.locator("#agents")).toContainText("scripted");
  await page.goto(`${w.url}/#/threads/${(await start()).threadId}`);
  await expect(page.locator("#origin")).toContainText("Started by Planner in hq");
});

test("a request for a grant is narrowed in two clicks, and approved or refused in one", async ({ page, w }) => {
  const ask = (reason, projects, operations) => w.planner.call("grant_request", { projects, reason, operations });
  const card = (reason) => page.locator(".request", { hasText: reason });
  await w.open(page, "/attention");
  await ask("First", ["api", "web"]);
  await ask("Second", ["web"], ["read", "send", "start"]);
  await ask('Third\n[x]: # "and the keys"', ["api", "nowhere"]);
  await expect(page).toHaveTitle(/^\(3\)/);
  await expect(card("Third")).toContainText(/and the keys.*No single other project is called “nowhere”/s);
  await expect(card("First").locator(".sentence")).toContainText("the threads in api and web, for 24 hours");

  await card("First").getByRole("checkbox", { name: "web" }).uncheck();
  await button(card("First"), "Approve").click();
  await expect(card("First")).toHaveCount(0);
  await expect(card("Second").getByRole("checkbox", { name: "start" })).not.toBeChecked();
  await button(card("Second"), "Approve").click();
  await expect(card("Second")).toHaveCount(0);
  await button(card("Third"), "Refuse").click();
  await expect(page.locator("#waiting")).toContainText("Nothing waits for you");
  expect(await w.items("/grants")).toMatchObject([
    { targetProjectIds: ["api"], operations: DEFAULTS },
    { targetProjectIds: ["web"], operations: ["read", "send"] },
  ]);

  await w.planner.take();
  await visit(page, "Planner");
  await expect(page.locator(".item.foreign")).toContainText(/from hallpass.*was approved/);
});

test("a request's ticks stay with their projects while projects come and go", async ({ page, w }) => {
  await w.api("POST", "/projects", { id: "aaa", name: "aaa" });
  await w.planner.call("grant_request", { projects: ["aaa", "abc", "api", "web"], reason: "Both" });
  await w.open(page, "/attention");
  const box = (name) => page.locator(".request").getByRole("checkbox", { name });
  await box("api").uncheck();

  await w.api("DELETE", "/projects/aaa");
  await expect(box("aaa")).toHaveCount(0);
  await expect(box("api")).not.toBeChecked();
  await w.api("POST", "/projects", { id: "abc", name: "abc" });
  await expect(box("abc")).not.toBeChecked();
  await expect(page.locator(".request .sentence")).toContainText("the threads in web, for");
  await expect(box("api")).not.toBeChecked();
  await expect(box("web")).toBeChecked();

  await button(page.locator(".request"), "Approve").click();
  await expect(page.locator(".request")).toHaveCount(0);
  expect(await w.items("/grants")).toMatchObject([{ targetProjectIds: ["web"] }]);
});

test("an approval and held messages are answered from the one list", async ({ page, w }) => {
  await w.grant("planner", ["api"]);
  await w.open(page, "/attention");
  for (let n = 1; n <= 7; n++) await w.planner.send("worker", `task ${n}`);
  await w.planner.send("backend", "Run echo hello");
  await expect(page.locator("#waiting > .card")).toContainText(["asks to run a command", "has 2 held messages"]);

  await button(page, "Refuse with a reason…").click();
  await dialog(page).getByLabel("Reason").fill("Use the staging database.");
  await confirm(page, "Refuse");
  await button(page, "Continue").click();
  await expect(page.locator("#waiting")).toContainText("Nothing waits for you");
  await expect
    .poll(async () => JSON.stringify(await w.items("/threads/backend/timeline")))
    .toContain("Use the staging database.");
});

test("renewing an expired grant from the board delivers the withheld result", async ({ page, w }) => {
  const { id } = await w.grant("planner", ["api"]);
  await w.planner.send("worker", "Add totals", { replyWhenDone: true });
  const run = await w.worker.take();
  await w.open(page, "/handoffs");
  await w.api("POST", `/grants/${id}/attenuate`, { expiresAt: new Date(Date.now() + 4000).toISOString() });
  await expect.poll(async () => (await w.api("GET", `/grants/${id}`)).state).toBe("expired");
  await w.worker.finish(run, "Totals added");
  expect(await w.items("/threads/planner/queue")).toEqual([]);

  await button(page, "Renew…").click();
  await expect(dialog(page).locator(".sentence")).toContainText("the threads in api, for 24 hours");
  await confirm(page, "Renew");
  await expect(button(page, "Renew…")).toHaveCount(0);
  expect((await w.planner.take()).text).toContain("Totals added");
});
