// The main job, as the person who grants, approves and revokes.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";

import { button, choose, dialog, expect, HALLPASS, test, visit } from "./world.mjs";

async function grantApi(page) {
  await choose(page, "Grant access…");
  await dialog(page).getByRole("checkbox", { name: "api" }).check();
  await expect(dialog(page).locator(".sentence")).toContainText("will be able to");
  const words = await dialog(page).locator("[data-result]").innerText();
  await button(dialog(page), "Grant").click();
  return words;
}

test("four clicks grant, the work arrives and is approved, and two clicks revoke", async ({ page, w }) => {
  await w.thread("deployer", "api", { runtimeMode: "full-access" });
  await w.open(page, "/threads/planner");
  expect((await w.planner.send("backend", "too early")).code).toBe("thread_not_found");

  const words = await grantApi(page);
  expect(words).toContain("Planner in hq will be able to list, read, message and wait for the threads in api, for 24");
  expect(words).toContain("Above its ceiling, so it cannot message them: Deployer (full-access, default)");
  await expect(page.locator("#holding")).toContainText(/api\s*24 hours left/);
  await expect(page.locator("#holding")).toBeInViewport({ ratio: 1 });

  await w.planner.send("backend", "Add **GET** /health", { replyWhenDone: true });
  await expect(page.locator("#hand-offs")).toContainText(/To Backend in api.*needs approval/);
  await page.locator("#hand-offs").getByRole("link", { name: "Backend" }).click();
  const message = page.locator(".item.foreign");
  await expect(message).toContainText("Message from Planner in hq");
  await expect(message.locator("strong")).toHaveText("GET");
  const [grant] = await w.items("/grants");
  await expect(message.getByRole("link", { name: "Grant" })).toHaveAttribute("href", `#/grants/${grant.id}`);
  await expect(page.locator(".item.user")).toHaveCount(0);

  const routes = join(w.scratch, "api", "routes.txt");
  await expect(page.locator(".approval")).toContainText(/GET \/health.*The work came from Planner in hq/);
  expect(existsSync(routes)).toBe(false);
  await button(page, "Allow").click();
  await expect(page.locator(".item.own")).toContainText("I added");
  expect(readFileSync(routes, "utf8")).toBe("GET /health\n");

  await visit(page, "Planner");
  await expect(page.locator("#queue")).toContainText(/From Backend in api.*I added/);
  await button(page.locator("#holding"), "Revoke").click();
  await page.locator("#revoke").click();
  await expect(page.locator("#toast")).toHaveText("Revoked");
  expect((await w.planner.send("backend", "too late")).code).toBe("grant_revoked");
  await expect(page.locator("#holding")).toHaveCount(0);
});

test("a queued message is cancelled, and the loop limit is released for one and then for all", async ({ page, w }) => {
  await w.grant("planner", ["api"]);
  await w.open(page, "/threads/worker");
  for (let n = 1; n <= 8; n++) await w.planner.send("worker", `task ${n}`);
  const row = (n) => page.locator("#queued li", { hasText: `task ${n}` });
  const drain = async () => {
    const texts = [];
    for (let run; (run = await w.worker.take()); await w.worker.finish(run, "done")) texts.push(run.text);
    return texts;
  };

  await expect(row(8)).toContainText(/From Planner in hq\s*held: loop limit\s*grant active/);
  await button(row(2), "Cancel").click();
  await expect(row(2)).toHaveCount(0);
  expect(await drain()).toEqual(["task 1", "task 3", "task 4", "task 5"]);

  await button(row(7), "Release").click();
  await expect(row(7)).not.toContainText("held");
  expect(await drain()).toEqual(["task 7"]);
  await button(page, "Continue").click();
  await expect(page.locator("#looping")).toHaveCount(0);
  expect(await drain()).toEqual(["task 6", "task 8"]);

  await w.planner.send("worker", "task 9");
  await button(page, "Clear…").click();
  await button(dialog(page), "Clear the queue").click();
  await expect(page.locator("#queue")).toHaveCount(0);
  expect(await drain()).toEqual([]);
});

test("Stop names the three messages behind the run, and cancels them in the same step", async ({ page, w }) => {
  await w.grant("planner", ["api"]);
  for (const route of ["/a", "/b", "/c", "/d"]) await w.planner.send("backend", `Add ${route}`);
  await w.open(page, "/threads/backend");
  await expect(page.locator(".approval")).toBeVisible();

  await page.locator("#stop").click();
  await expect(dialog(page)).toContainText("3 messages from Planner in hq are queued behind this run");
  await button(dialog(page), "Stop and cancel 3").click();
  await expect(page.locator("#stop, #queue, .approval")).toHaveCount(0);
  expect(await w.items("/threads/backend/queue")).toEqual([]);
  await expect(page.locator(".item.foreign")).toHaveCount(1);
});

test("Revoke covers one grant or all, and offers to cancel what is queued", async ({ page, w }) => {
  await w.project("ops");
  for (const project of ["api", "web", "ops"]) await w.grant("planner", [project]);
  for (const text of ["first", "second", "third"]) await w.planner.send("worker", text);
  await w.worker.take();
  const live = async () => (await w.items("/grants?state=active")).flatMap((it) => it.targetProjectIds).sort();
  await w.open(page, "/threads/planner");

  await button(page, "Revoke").click();
  await expect(dialog(page)).toContainText("2 queued and 1 running");
  for (const name of [/^api/, /^ops/]) await dialog(page).getByRole("checkbox", { name }).uncheck();
  await page.locator("#revoke").click();
  await expect(page.locator("#holding")).toContainText("2 grants");
  expect(await live()).toEqual(["api", "ops"]);

  await button(page, "Revoke").click();
  await page.locator("#revoke-and-cancel").click();
  await expect(page.locator("#holding")).toHaveCount(0);
  expect([await live(), await w.items("/threads/worker/queue")]).toEqual([[], []]);
});

test("a grant is made and revoked with the keyboard alone", async ({ page, w }) => {
  await w.open(page, "/threads/planner");
  const press = async (target, key = "Enter") => {
    await expect(target).toBeVisible();
    for (let tabs = 0; !(await target.evaluate((it) => it.matches(":focus-visible"))); tabs++) {
      expect(tabs).toBeLessThan(60);
      await page.keyboard.press("Tab");
    }
    await page.keyboard.press(key);
  };
  await press(button(page, "Thread actions"));
  await press(button(page, "Grant access…"));
  await press(dialog(page).getByRole("checkbox", { name: "api" }), "Space");
  await press(button(dialog(page), "Grant"));
  await press(button(page.locator("#holding"), "Revoke"));
  await press(page.locator("#revoke"));
  await expect(page.locator("#toast")).toHaveText("Revoked");
  expect(await w.items("/grants")).toMatchObject([{ state: "revoked", targetProjectIds: ["api"] }]);
});

/** Runs `then` with the demo at its first step. */
async function inDemo(page, then) {
  const demo = spawn(HALLPASS, ["demo", "--print"], { stdio: ["ignore", "pipe", "inherit"] });
  try {
    for await (const line of createInterface({ input: demo.stdout })) {
      if (line.includes("?code=") && (await page.goto(line.trim()))) break;
    }
    const hint = page.locator("#hint");
    await expect(hint).toContainText("1 of 3");
    await expect(page.locator(".item.own")).toContainText("I could not ask api");
    await then(hint);
  } finally {
    if (demo.kill("SIGTERM")) await once(demo, "exit");
  }
}

test("the demo leads its visitor through a grant, an approval and a revoke", async ({ page }, { project }) => {
  await inDemo(page, async (hint) => {
    await grantApi(page);
    await expect(hint).toContainText("2 of 3");
    await hint.getByRole("link").click();
    await button(page, "Allow").click();
    await expect(hint).toContainText("3 of 3: Backend's answer came back");
    await hint.getByRole("link").click();
    await expect(page.locator(".item.foreign")).toContainText(/Result from Backend.*I added/);
    if (process.env.SCREENSHOTS) {
      await expect(page.locator("#toast")).toBeEmpty();
      await page.screenshot({ path: join(process.env.SCREENSHOTS, `${project.name}-demo.png`) });
    }
    await button(page, "Revoke").click();
    await page.locator("#revoke").click();
    await expect(page.locator(".item.own").last()).toContainText("revoked");
  });
});

test("the demo claims no answer when the grant lets none come", async ({ page }) => {
  await inDemo(page, async (hint) => {
    await choose(page, "Grant access…");
    await dialog(page).getByRole("checkbox", { name: "api" }).check();
    await dialog(page).getByText("Operations, ceilings and budget").click();
    await dialog(page).getByRole("checkbox", { name: "send" }).uncheck();
    await button(dialog(page), "Grant").click();
    await expect(hint).toContainText("3 of 3: No answer came back");
  });
});
