// A click or a tap acts on what the person saw, once.
import { button, choose, dialog, expect, test } from "./world.mjs";

/** Waits until `control` takes clicks, and gives a way to click or tap that spot, whatever is there by then. */
async function aim(page, control) {
  await control.click({ trial: true });
  const { x, y, width, height } = await control.boundingBox();
  const spot = [x + width / 2, y + height / 2];
  const touch = await page.evaluate(() => navigator.maxTouchPoints > 0);
  return () => (touch ? page.touchscreen.tap(...spot) : page.mouse.click(...spot));
}

/** Stops the page's clock, so that the next click comes "at once" however slow this machine is. */
const stopClock = (page) => page.evaluate(() => ((now) => (performance.now = () => now))(performance.now()));

/** Gives a list that collects the page's requests for a change. */
function watchWrites(page) {
  const writes = [];
  page.on("request", (it) => it.method() === "GET" || it.url().endsWith("/preview") || writes.push(it.url()));
  return writes;
}

/** Clicks the first of `rows`' buttons twice: the second time, the next row has moved into its place. */
async function clickTwice(page, rows, name) {
  const [writes, count] = [watchWrites(page), await rows.count()];
  const click = await aim(page, button(rows.first(), name));
  await stopClock(page);
  await click();
  await expect(rows).toHaveCount(count - 1);
  await click();
  await page.reload();
  await expect(rows).toHaveCount(count - 1);
  expect(writes, name).toHaveLength(1);
}

test("a double click on Allow, Always or Forget spares the next row", async ({ page, w }) => {
  for (const n of [1, 2, 3, 4]) {
    await w.thread(`job${n}`, "api", { agent: "scripted" });
    await w.say(`job${n}`, `Run echo ${n}`);
  }
  await w.open(page, "/approvals");
  const cards = page.locator(".approval");
  await expect(cards).toHaveCount(4);
  await clickTwice(page, cards, "Allow");
  await clickTwice(page, cards, "Always allow in this project");
  for (const { id } of await w.items("/approvals")) await w.api("POST", `/approvals/${id}/allow`, { always: true });
  await expect(page.locator("#allowed li")).toHaveCount(3);
  await expect(cards).toHaveCount(0);
  await clickTwice(page, page.locator("#allowed li"), "Forget");
});

test("a double click on Cancel or Sign out spares the next row", async ({ page, w }) => {
  for (const n of [1, 2, 3]) {
    await w.say("worker", `task ${n}`);
    const { code } = await w.api("POST", "/sign-in-links");
    await fetch(`${w.url}/console/sign-in`, { method: "POST", body: JSON.stringify({ code }) });
  }
  await w.open(page, "/threads/worker");
  await clickTwice(page, page.locator("#queued li"), "Cancel");
  await page.goto(`${w.url}/#/browsers`);
  await expect(page.locator("#page li")).toHaveCount(4);
  await clickTwice(page, page.locator("#page li"), "Sign out");
});

test("a click misses a row that has just moved under it, and a later one acts", async ({ page, w }) => {
  const runs = [await w.say("worker", "task 1"), await w.say("worker", "task 2")];
  await w.open(page, "/threads/worker");
  const [rows, writes] = [page.locator("#queued li"), watchWrites(page)];
  const click = await aim(page, button(rows.first(), "Cancel"));
  await stopClock(page);
  await w.api("DELETE", `/threads/worker/queue/${runs[0].runId}`);
  await expect(rows).toHaveCount(1);
  await click();
  await page.evaluate(() => delete performance.now);
  expect(writes).toEqual([]);
  await button(rows, "Cancel").click();
  await expect(rows).toHaveCount(0);
});

test("a double tap on Grant does not send the draft beneath it", async ({ page, w }) => {
  await page.setViewportSize({ width: 390, height: 844 });
  await w.open(page, "/threads/planner");
  await page.getByLabel("Message", { exact: true }).fill("half a thought");
  const click = await aim(page, button(page, "Send"));
  await choose(page, "Grant access…");
  await dialog(page).getByRole("checkbox", { name: "api" }).check();
  await expect(dialog(page).locator(".sentence")).toContainText("will be able to");
  await button(dialog(page), "Grant").click({ trial: true });
  const writes = watchWrites(page);
  await stopClock(page);
  await click();
  await expect(page.locator("#holding")).toBeVisible();
  await click();
  await page.reload();
  await expect(page.getByLabel("Message", { exact: true })).toHaveValue("half a thought");
  expect(writes).toEqual([`${w.url}/console/threads/planner/grant`]);
});

test("Revoke keeps to the grant that it was opened for", async ({ page, w }) => {
  const first = await w.grant("planner", ["api"]);
  await w.open(page, "/threads/planner");
  await button(page, "Revoke").click();
  await expect(dialog(page)).toContainText("loses its access to api");
  await w.grant("planner", ["web"]);
  await w.api("POST", `/grants/${first.id}/revoke`);
  await expect(dialog(page)).toContainText("This grant to api has already ended");
  await page.locator("#revoke").click();
  await expect(dialog(page)).toBeHidden();
  expect(await w.items("/grants?state=active")).toMatchObject([{ targetProjectIds: ["web"] }]);
});
