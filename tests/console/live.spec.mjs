// The page follows the server, keeps what the user was doing, and says when it cannot.
import { button, dialog, expect, sidebar, test } from "./world.mjs";

async function converse(w, from, to) {
  for (let n = from; n <= to; n++) {
    await w.say("worker", `question ${n}.`);
    await w.worker.finish(await w.worker.take(), `answer ${n}.`);
  }
}

test("changes from elsewhere keep the draft, the focus and the place in a paged timeline", async ({ page, w }) => {
  await converse(w, 1, 60);
  await w.open(page, "/threads/worker");
  const item = (text) => page.locator(".item", { hasText: text });
  await expect(item("answer 60.")).toBeInViewport();
  await expect(item("question 1.")).toHaveCount(0);
  await converse(w, 61, 61);
  await expect(item("answer 61.")).toBeInViewport();

  await expect(async () => {
    await page.locator("#scroll").evaluate((it) => it.scrollTo(0, 0));
    await expect(item("question 1.")).toBeInViewport({ timeout: 500 });
  }).toPass();
  await item("answer 30.").scrollIntoViewIfNeeded();
  await page.getByLabel("Message").fill("half a thought");
  const place = await item("answer 30.").boundingBox();

  w.cli("thread edit worker --title Renamed");
  await converse(w, 62, 63);
  await expect(item("answer 63.")).toBeAttached();
  await expect(page.locator("#page h1")).toHaveText("Renamed");
  expect(await item("answer 30.").boundingBox()).toEqual(place);
  await expect(page.getByLabel("Message")).toBeFocused();
  await expect(page.getByLabel("Message")).toHaveValue("half a thought");
  await page.reload();
  await expect(page.getByLabel("Message")).toHaveValue("half a thought");
});

test("a lost connection is shown, a revoke in it fails plainly, and the page catches up", async ({ page, w }) => {
  await w.grant("planner", ["api"]);
  await w.open(page, "/threads/planner");
  await button(page, "Revoke").click();
  await expect(page.locator("#revoke")).toBeVisible();
  await w.stop();
  await expect(page.locator("#offline")).toBeVisible();
  await page.locator("#revoke").click();
  await expect(dialog(page).getByRole("alert")).toContainText("NOT confirmed.");
  await expect(page.locator("#toast")).toBeEmpty();
  await button(dialog(page), "Cancel").click();
  await expect(page.locator("#holding")).toBeVisible();

  await w.start();
  expect(w.cli("grant list").items).toMatchObject([{ state: "active" }]);
  w.cli("grant revoke planner");
  await expect(page.locator("#holding")).toHaveCount(0);
  await expect(page.locator("#offline")).toBeHidden();
});

test("a grant that expires leaves the header by itself", async ({ page, w }) => {
  await w.open(page, "/threads/planner");
  await w.grant("planner", ["api"], { expiresAt: new Date(Date.now() + 8000).toISOString() });
  await expect(page.locator("#holding")).toContainText("under a minute left");
  await expect(page.locator("#holding")).toHaveCount(0);
});

test("a large project is cut short in the sidebar, and can be searched", async ({ page, w }) => {
  for (let n = 100; n < 300; n++) await w.api("POST", "/threads", { id: `t${n}`, projectId: "web", title: `Job ${n}` });
  await w.open(page, "/threads/planner");
  const jobs = (await sidebar(page)).getByRole("link", { name: "Job" });
  await expect(jobs.first()).toBeVisible();
  expect(await jobs.count()).toBeLessThan(100);
  await expect((await sidebar(page)).getByRole("link", { name: "And 190 more" })).toBeVisible();
  await page.getByLabel("Find a thread").fill(" JOB 299");
  await expect(jobs).toHaveText([/Job 299/]);
});
