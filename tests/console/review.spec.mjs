// The review's fixes can be clicked, and its pages stay short.
import { button, confirm, dialog, expect, test } from "./world.mjs";

test("one click narrows a grant to what it has used", async ({ page, w }) => {
  const grant = await w.grant("planner", ["api", "web"]);
  await w.planner.call("t3_thread_read", { threadId: "worker" });
  await w.open(page, "/review/grants");
  await button(page, "Narrow to what it has used").click();
  await expect(page.locator(`#${grant.id}`)).not.toContainText("Never used");
  expect(await w.items("/grants")).toMatchObject([{ targetProjectIds: ["api"], operations: ["read"] }]);
});

test("a fix is previewed, and findings are grouped and can be searched", async ({ page, w }) => {
  for (let n = 0; n < 40; n++) await w.grant("worker", ["web"]);
  const broad = await w.grant("planner", ["api"], { maxRuntimeMode: "auto" });
  await w.open(page, "/review");
  const row = page.locator(`#broad-ceiling-${broad.id}`);
  await expect(row).toBeInViewport();
  expect(await page.locator("#findings").evaluate((it) => it.offsetHeight)).toBeLessThan(1500);
  await row.getByRole("button", { name: "Preview…" }).click();
  await expect(dialog(page)).toContainText("It raises no new finding.");
  await confirm(page, "Narrow");
  await expect(row).toHaveCount(0);

  await page.getByLabel("Find in the review").fill(broad.id);
  await expect(page.locator("#findings-medium-no-expiry summary")).toContainText("(1)");
});

test("a narrowing that would strand open work says so, and is not one click", async ({ page, w }) => {
  const grant = await w.grant("planner", ["api"]);
  await w.planner.send("worker", "Add totals");
  await w.open(page, "/review/grants");
  const row = page.locator(`#${grant.id}`);
  await expect(row).toContainText("It will not get the results of its open hand-offs to worker");
  await expect(button(row, "Narrow to what it has used")).toHaveCount(0);
  await button(row, "Narrow…").click();
  await expect(dialog(page)).toContainText("open hand-offs to worker");
});

test("the broadest grant is first, and a cycle is gone after its fix", async ({ page, w }) => {
  const back = await w.grant("worker", ["hq"]);
  for (let n = 0; n < 3; n++) await w.grant("planner", ["api"], { maxRuntimeMode: "auto" });
  const broadest = await w.grant("planner", ["web"], { maxRuntimeMode: "full-access" });
  await w.open(page, "/review");
  await expect(page.locator("#findings li").first()).toHaveId(`broad-ceiling-${broadest.id}`);
  await page.locator("#findings-medium-cycle summary").click();
  await button(page.locator(`#cycle-${back.id}`), "Narrow").click();
  await expect(page.locator("[id^=cycle-]")).toHaveCount(0);
});
