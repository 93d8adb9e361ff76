// Every hand-off can be found, and none looks further along than it is.
import { button, confirm, dialog, expect, test, visit } from "./world.mjs";

const rows = (page) => page.locator(".handoff");

async function expire(w, id) {
  await w.api("POST", `/grants/${id}/attenuate`, { expiresAt: new Date(Date.now() + 3000).toISOString() });
  await expect.poll(async () => (await w.api("GET", `/grants/${id}`)).state).toBe("expired");
}

test.use({ timezoneId: "Pacific/Kiritimati" });

test("the board is searched, and filtered by state, project and date", async ({ page, w }) => {
  const frontend = await w.thread("frontend", "web");
  await w.grant("planner", ["api", "web"]);
  await w.planner.send("worker", "Add totals");
  await w.worker.call("thread_finish", { runId: (await w.worker.take()).runId, result: "No disk", status: "failed" });
  await w.planner.send("frontend", "Show totals");
  await frontend.finish(await frontend.take(), "Shown in the Footer");
  await w.planner.send("worker", "Add refunds");
  await w.open(page, "/handoffs");

  await page.getByLabel("Find a hand-off").fill(" footer  TOTALS");
  await expect(rows(page)).toHaveText([/Show totals/]);
  await page.getByLabel("Find a hand-off").fill("");
  await page.locator("#find-project").selectOption({ label: "api" });
  await expect(rows(page)).toHaveText([/Add refunds/, /Add totals/]);
  await button(page, "Failed").click();
  await expect(rows(page)).toHaveText([/Add totals/]);

  // The days are the browser's, which is 14 hours ahead of UTC.
  const asked = Date.parse((await w.items("/handoffs?status=failed"))[0].requestedAt);
  const day = (offset) => new Date(asked + (14 + 24 * offset) * 3_600_000).toISOString().slice(0, 10);
  for (const [from, to, count] of [
    [1, 1, 0],
    [0, 0, 1],
    [-1, -1, 0],
  ]) {
    await page.getByLabel("From", { exact: true }).fill(day(from));
    await page.getByLabel("To", { exact: true }).fill(day(to));
    await expect(rows(page)).toHaveCount(count);
  }
});

test("Back and a reload return to the same search, row and place", async ({ page, w }) => {
  await w.grant("planner", ["api"]);
  for (let n = 1; n <= 40; n++) {
    await w.say("worker", "Go on");
    await w.worker.finish(await w.worker.take(), "Yes");
    await w.planner.send("worker", `task ${n}.`);
    await w.worker.finish(await w.worker.take(), `result ${n}.`);
  }
  await w.open(page, "/handoffs");
  await page.getByLabel("Find a hand-off").fill("task");
  const row = rows(page).filter({ hasText: "task 3." });
  await expect(async () => {
    await page.locator("#scroll").evaluate((it) => it.scrollTo(0, it.scrollHeight));
    await expect(row).toBeInViewport({ timeout: 500 });
  }).toPass();
  await row.locator("summary").click();
  const place = await row.boundingBox();

  await row.getByRole("link", { name: "Worker" }).click();
  await expect(page.locator("#page h1")).toHaveText("Worker");
  for (const go of [() => page.goBack(), () => page.reload()]) {
    await go();
    await expect(row.locator(".prose")).toBeVisible();
    expect(await row.boundingBox()).toEqual(place);
    await expect(page.getByLabel("Find a hand-off")).toHaveValue("task");
  }
  await visit(page, "Grants");
  await visit(page, "Hand-offs");
  await expect(page.getByLabel("Find a hand-off")).toHaveValue("");
});

test("a deleted worker keeps its row, and untitled workers have different names", async ({ page, w }) => {
  await w.api("PATCH", "/projects/api", { agents: ["scripted"] });
  await w.grant("planner", ["api"], { operations: ["send", "wait", "start"] });
  await w.planner.send("worker", "Add totals");
  await w.worker.finish(await w.worker.take(), "Done");
  await w.api("DELETE", "/threads/worker");
  for (const message of ["One", "Two"]) await w.planner.call("handoff_start", { projectId: "api", message });
  await w.open(page, "/handoffs");
  await expect(rows(page).last()).toContainText(/Worker in api \(deleted\)\s*completed/);
  const titles = await rows(page)
    .getByRole("link", { name: /^Worker \w+ of planner$/ })
    .allInnerTexts();
  expect(new Set(titles).size).toBe(2);
});

test("a held question is not shown as work", async ({ page, w }) => {
  await w.grant("planner", ["api"]);
  await w.planner.send("worker", "Add totals");
  await w.worker.take();
  for (let n = 0; n < 5; n++) await w.worker.send("planner", "Chatter");
  await w.worker.call("handoff_ask", { message: "With tax?", timeoutMs: 0 });
  await w.open(page, "/handoffs");
  await expect(rows(page).last()).toContainText(/question held: loop limit.*Needs you/s);
  await expect(rows(page).last()).not.toContainText("working");
  await visit(page, "Planner");
  await expect(page.locator("#hand-offs")).toContainText("question held: loop limit");
});

test("the last of a long queue can be read and cancelled", async ({ page, w }) => {
  for (let n = 1; n <= 40; n++) await w.say("worker", `${"word ".repeat(60)} ends with ${n}.`);
  await w.open(page, "/threads/worker");
  const items = page.locator("#queued > [id^=queued-]");
  for (const count of [32, 40]) {
    await button(page.locator("#queue"), "Show more").click();
    await expect(items).toHaveCount(count);
  }
  await button(items.last(), "Show all of it").click();
  await expect(dialog(page)).toContainText("ends with 40.");
  await confirm(page, "Done");
  await button(items.last(), "Cancel").click();
  await expect(items).toHaveCount(39);
});

test("a withheld result shows on the board and on its sender's page, and is renewed or revoked", async ({
  page,
  w,
}) => {
  const peer = await w.thread("peer", "hq");
  const [renewed, revoked] = [await w.grant("planner", ["api", "web"]), await w.grant("peer", ["api"])];
  for (const sender of [w.planner, peer]) await sender.send("worker", "Add totals", { replyWhenDone: true });
  await Promise.all([renewed, revoked].map(({ id }) => expire(w, id)));
  for (let run; (run = await w.worker.take());) await w.worker.finish(run, "Totals added");
  await w.api("DELETE", "/projects/web");
  await w.open(page, "/handoffs");
  await expect(rows(page)).toContainText(["result withheld", "result withheld"]);

  await visit(page, "Planner");
  await expect(page.locator(".expired")).toContainText(/expired just now\. 1 result is withheld/);
  await button(page, "Renew…").click();
  await expect(dialog(page).locator(".sentence")).toContainText("the threads in api, for");
  await expect(dialog(page)).toContainText("It delivers 1 withheld result.");
  await confirm(page, "Renew");
  await expect(page.locator(".expired")).toHaveCount(0);
  expect((await w.planner.take()).text).toContain("Totals added");

  await visit(page, "Attention");
  await button(page.locator("#waiting"), "Revoke").click();
  await expect(dialog(page)).toContainText("will never get its withheld result");
  await confirm(page, "Revoke");
  await expect(page.locator("#waiting")).toContainText("Nothing waits for you");
  await visit(page, "Hand-offs");
  await expect(rows(page).first()).toContainText("result not delivered");
  await expect(rows(page).last()).not.toContainText(/withheld|not delivered/);
});
