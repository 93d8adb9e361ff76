// Every page and dialog of a busy world: once with ordinary text, for axe-core, and once with hostile text in every field.
import { join } from "node:path";

import AxeBuilder from "@axe-core/playwright";

import { button, choose, dialog, expect, sidebar, test } from "./world.mjs";

const TASK =
  "Add `GET /orders`, paged.\n\n- newest first\n- at most **100** a page\n\n```sh\ncurl /orders?limit=2\n```";
const ANSWER = "Done, with [a test](https://example.com/pull/7).\n\n| route | status |\n|---|---|\n| `/orders` | 200 |";
const HOSTILE = `"'><img src=x onerror=alert(1) class=evil></textarea></template>\u202e[a](javascript:alert(1))`;

/** Fills both servers, passing every text through `t`. Gives each page's name, its path, and how to open its dialog. */
async function fill(w, vm, t) {
  for (const id of ["hq", "api", "web"]) await w.project(id, t(id));
  const planner = await w.thread("planner", "hq", { title: t("Planner") });
  const worker = await w.thread("worker", "api", { title: t("Orders API") });
  await w.thread("backend", "api", { title: t("Backend"), agent: "scripted" });
  await w.thread("frontend", "web", { title: t("Checkout page"), runtimeMode: "auto" });
  const grant = await w.grant("planner", ["api", "web"], { expiresAt: new Date(Date.now() + 7_200_000).toISOString() });
  await w.api("POST", `/grants/${(await w.grant("worker", ["hq"])).id}/revoke`);
  await w.grant("frontend", ["api"]);

  await vm.project("lake", t("lake"));
  await vm.thread("etl", "lake", { title: t("Nightly import") });
  await w.api("POST", "/links", { invite: vm.cli("link invite --projects lake").invite, name: "vm" });
  await w.grant("planner", ["lake"], { environmentId: vm.environmentId });
  await planner.send("etl", t("Import the orders."), { environmentId: vm.environmentId });

  await w.say("planner", t("We need an order history. Ask the API first."), { attachedThreadIds: ["frontend"] });
  await planner.send("worker", t(TASK), { replyWhenDone: true, correlationId: t("orders") });
  await planner.finish(await planner.take(), t("I asked the API for `GET /orders`."));
  await worker.finish(await worker.take(), t(ANSWER));
  await planner.take();
  for (const text of ["Add totals.", "Add refunds.", "Add an export."]) await planner.send("worker", t(text));
  await worker.take();
  await planner.send("backend", `Run ${t("cargo test --workspace")}`);
  await worker.call("grant_request", { projects: ["web", t("shop")], reason: t("The page must show the new totals.") });
  await expect.poll(() => w.items("/approvals")).toHaveLength(1);

  const press = (name) => (page) => button(page.locator("#page"), name).first().click();
  const menu = (name) => (page) => choose(page, name);
  const granting = async (page) => {
    await choose(page, "Grant access…");
    await dialog(page).getByRole("checkbox").first().check();
    await expect(dialog(page).locator(".sentence")).toContainText("will be able to");
  };
  return [
    ["overview", "/"],
    ["sidebar", "/", sidebar],
    ["new-project", "/", press("New project")],
    ["project", "/projects/api"],
    ["new-thread", "/projects/api", press("New thread")],
    ["edit-project", "/projects/api", press("Edit…")],
    ["project-agents", "/projects/api", press("Choose…")],
    ["delete-project", "/projects/api", press("Delete…")],
    ["planner", "/threads/planner"],
    ["menu", "/threads/planner", press("Thread actions")],
    ["revoke", "/threads/planner", press("Revoke")],
    ["attach", "/threads/planner", press("Attach a thread")],
    ["worker", "/threads/worker"],
    ["grant-access", "/threads/worker", granting],
    ["stop", "/threads/worker", press("Stop")],
    ["rename", "/threads/worker", menu("Rename…")],
    ["settings", "/threads/worker", menu("Agent and modes…")],
    ["connect", "/threads/worker", menu("Connect an agent…")],
    ["archive", "/threads/worker", menu("Archive…")],
    ["delete", "/threads/worker", menu("Delete…")],
    ["backend", "/threads/backend"],
    ["frontend", "/threads/frontend"],
    ["approvals", "/approvals"],
    ["attention", "/attention"],
    ["refuse", "/attention", press("Refuse with a reason…")],
    ["handoffs", "/handoffs"],
    ["grants", "/grants"],
    ["grant", `/grants/${grant.id}`],
    ["narrow", `/grants/${grant.id}`, press("Narrow…")],
    ["edit", `/grants/${grant.id}`, press("Edit…")],
    ["review", "/review"],
    ["reach", "/review/reach/planner"],
    ["who", "/review/who/api"],
    ["into", "/review/into/worker"],
    ["use", "/review/grants"],
    ["trace", `/trace?id=${encodeURIComponent(t("orders"))}`],
    ["links", "/links"],
    ["invite", "/links", press("Invite…")],
    ["add-link", "/links", press("Add a link…")],
    ["browsers", "/browsers"],
    ["phone", "/browsers", press("Sign in a phone…")],
    ["missing", "/threads/nobody"],
  ];
}

async function eachPage(page, serve, t, check) {
  const w = await serve("--loop-limit", "3", "--link-listen", "127.0.0.1:0");
  await page.goto(w.url);
  await check("sign-in");
  await w.open(page);
  await check("empty");
  for (const [name, path, open] of await fill(w, await serve("--link-listen", "127.0.0.1:0"), t)) {
    await page.goto(`${w.url}/#${path}`);
    await page.reload();
    await expect(page.locator("#page h1")).toBeVisible();
    expect(await page.locator("#page h1").innerText()).toEqual(
      name === "missing" ? "Cannot show this page" : expect.not.stringContaining("Cannot show"),
    );
    await open?.(page);
    if (open && open !== sidebar) await expect(page.locator("#dialog[open], .menu:popover-open")).toBeVisible();
    await expect(page.locator("[aria-busy=true]")).toHaveCount(0);
    await check(name);
  }
}

async function photograph(page, name) {
  if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`) });
}

/** What would have to be scrolled sideways to be read. */
const tooWide = (page) =>
  page
    .locator("html, #scroll, .top, #dialog .body")
    .evaluateAll((all) => all.filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.id || it.className));

test("axe-core finds nothing serious in either theme, and nothing is too wide", async ({ page, serve }, info) => {
  await eachPage(page, serve, String, async (name) => {
    for (const colorScheme of ["light", "dark"]) {
      await page.emulateMedia({ colorScheme, reducedMotion: "reduce" });
      await photograph(page, `${info.project.name}-${colorScheme}-${name}`);
      // The themes differ in their colours alone.
      const runOnly = colorScheme === "dark" ? ["color-contrast", "link-in-text-block"] : undefined;
      const axe = new AxeBuilder({ page }).setLegacyMode().options({ preload: false, runOnly });
      const { violations } = await axe.analyze();
      const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
      const found = serious.flatMap(({ nodes }) => nodes.map((node) => `${node.html} ${node.failureSummary}`));
      expect.soft([...found, ...(await tooWide(page))], `${name}, ${colorScheme}`).toEqual([]);
    }
  });
});

/** Badges and buttons that lie on one another, or whose words spill out. */
const crowded = (page) =>
  page.locator("#page :is(.pill, .badge, .button):not(#latest):visible").evaluateAll((all) => {
    const meet = (a, b) => a.left + 1 < b.right && b.left + 1 < a.right && a.top + 1 < b.bottom && b.top + 1 < a.bottom;
    const pane = (it) => it.closest(".panel > .rows, #scroll");
    const covers = (a, b) =>
      a !== b && pane(a) === pane(b) && meet(a.getBoundingClientRect(), b.getBoundingClientRect());
    return all
      .filter((a) => a.scrollWidth > a.clientWidth + 1 || all.some((b) => covers(a, b)))
      .map((it) => it.outerHTML);
  });

test("at 320 pixels no badge overlaps, and the Grant dialog stays put", async ({ page, serve }, info) => {
  test.skip(info.project.name !== "390");
  const w = await serve("--loop-limit", "1");
  await page.setViewportSize({ width: 320, height: 700 });
  for (const id of ["hq", "api", "web"]) await w.project(id, `The ${id} of the company`);
  const planner = await w.thread("planner", "hq");
  const worker = await w.thread("worker", "api", { runtimeMode: "approval-required" });
  const expiresAt = new Date(Date.now() + 100_000_000).toISOString();
  for (const holder of ["planner", "planner", "worker"]) await w.grant(holder, ["web"], { expiresAt, maxTasks: 1000 });
  await w.grant("planner", ["api"], { expiresAt });
  await w.say("worker", "Begin");
  await worker.take();
  for (const text of ["One", "Two", "Three"]) await planner.send("worker", text);
  for (const path of ["/", "/threads/planner", "/threads/worker", "/handoffs", "/grants", "/attention"]) {
    await w.open(page, path);
    await page.reload();
    await expect(page.locator("#page h1")).toBeVisible();
    await photograph(page, `320-${path.replaceAll("/", "-")}`);
    expect.soft([...(await crowded(page)), ...(await tooWide(page))], path).toEqual([]);
  }

  await w.open(page, "/threads/worker");
  await choose(page, "Grant access…");
  const box = dialog(page).getByRole("checkbox").first();
  await expect(dialog(page).locator(".sentence")).toContainText("Choose the projects");
  const place = await box.boundingBox();
  await box.check();
  await expect(dialog(page).locator(".sentence")).toContainText("will be able to");
  expect(await box.boundingBox()).toEqual(place);
});

test("in a graph of 30 projects every name can be read", async ({ page, serve }, info) => {
  const w = await serve();
  const ids = Array.from({ length: 30 }, (_, n) => `service-${n}`);
  for (const id of ids) await w.project(id);
  for (const id of ids) await w.api("POST", "/threads", { id, projectId: id, title: "Agent" });
  for (const [n, id] of ids.entries()) await w.grant(id, n % 5 ? [ids[(n * 7 + 3) % 30]] : ids.slice(n + 1, n + 5));
  await page.setViewportSize({ width: page.viewportSize().width, height: 1400 });
  await w.open(page, "/review");
  await photograph(page, `${info.project.name}-graph`);
  const names = page.locator(".map .node .clip");
  await expect(names).toHaveCount(30);
  expect(await names.evaluateAll((all) => all.filter((it) => it.scrollWidth > it.clientWidth).length)).toBe(0);
  const boxes = await names.evaluateAll((all) => all.map((it) => it.getBoundingClientRect().toJSON()));
  boxes.sort((a, b) => a.top - b.top);
  expect(boxes.filter((box, n) => box.height < 12 || box.top < boxes[n - 1]?.bottom)).toEqual([]);
});

test("hostile text in every field stays text", async ({ page, serve }, info) => {
  const shown = [];
  const spoil = (text) => `${text} ${HOSTILE} ![b](https://example.com/b.png)`;
  await page.emulateMedia({ reducedMotion: "reduce" });
  await eachPage(page, serve, spoil, async (name) => {
    await photograph(page, `${info.project.name}-hostile-${name}`);
    const planted = page.locator(".evil, [onerror], [href^=javascript i], img:not([src^='/assets/']), body script");
    const text = await page.locator("body").textContent();
    expect.soft([await planted.count(), text.includes("\u202e"), await tooWide(page)], name).toEqual([0, false, []]);
    if (text.includes("class=evil></textarea></template>\\u{202e}")) shown.push(name);
  });
  expect(shown).toEqual(
    expect.arrayContaining(["planner", "attention", "handoffs", "grant-access", "review", "trace"]),
  );
});
