// Projects, threads, grants and links, changed through their dialogs.
import { button, choose, confirm, dialog, expect, sidebar, test, visit } from "./world.mjs";

test("an empty install leads to a project and a thread, which are renamed and removed", async ({ page, serve }) => {
  const w = await serve();
  await w.open(page);
  await button(page, "Add a project").click();
  await dialog(page).getByLabel("Name").fill("My Shop");
  await confirm(page, "Create");
  await expect(page.locator("#page h1")).toHaveText("My Shop");
  await button(page.locator("#page"), "New thread").click();
  await dialog(page).getByLabel("Title").fill("Builder");
  await confirm(page, "Create");
  await expect(page.locator("#beginning")).toContainText("hallpass join builder -- claude");

  await choose(page, "Rename…");
  await dialog(page).getByLabel("Title").fill("Mender");
  await confirm(page, "Save");
  await choose(page, "Agent and modes…");
  await dialog(page).locator("[name=agent]").selectOption("scripted");
  await button(dialog(page), "Save").click();
  await expect(dialog(page).getByRole("alert")).toContainText(/path|folder/);
  await dialog(page).locator("[name=agent]").selectOption("");
  await dialog(page).getByLabel("Runtime mode").selectOption("auto");
  await confirm(page, "Save");
  await choose(page, "Archive…");
  await confirm(page, "Archive");
  const thread = { id: "builder", projectId: "my-shop", title: "Mender", runtimeMode: "auto", archived: true };
  expect(await w.items("/threads")).toMatchObject([thread]);

  await button(page, "Unarchive").click();
  await expect(page.getByLabel("Message")).toBeVisible();
  await choose(page, "Delete…");
  await confirm(page, "Delete");
  await expect(page.locator("#page h1")).toHaveText("My Shop");
  await button(page, "Edit…").click();
  await dialog(page).getByLabel("Name").fill("Store");
  await confirm(page, "Save");
  await expect(page.locator("#page h1")).toHaveText("Store");
  await button(page, "Delete…").click();
  await confirm(page, "Delete");
  expect(await w.items("/projects")).toEqual([]);
});

test("the composer attaches a thread, which can then be read until that is taken back", async ({ page, w }) => {
  const read = async () => (await w.planner.call("t3_thread_read", { threadId: "worker" })).code;
  await w.open(page, "/threads/planner");
  await button(page, "Attach a thread").click();
  await dialog(page).getByRole("button", { name: "Worker" }).click();
  await page.getByLabel("Message").fill("See this");
  expect(await read()).toBe("thread_not_found");
  await button(page, "Send").click();
  await expect(page.locator("#attached")).toContainText("Worker");
  await expect(page.getByLabel("Message")).toHaveValue("");
  expect([await read(), (await w.planner.take()).text]).toEqual([undefined, "See this"]);
  await button(page, "Stop it reading worker").click();
  await expect(page.locator("#attached")).toHaveCount(0);
  expect(await read()).toBe("thread_not_found");
});

test("a grant is narrowed and edited, and shows its caveats in words and as Datalog", async ({ page, w }) => {
  await w.grant("planner", ["api", "web"]);
  await w.open(page, "/grants");
  await expect(page.locator("#page")).toContainText(/active\s*no expiry · never used/);
  await page.getByRole("link", { name: "Details" }).click();
  await expect(page.locator("#page")).toContainText(/Only in api and web\s*check /);

  await button(page, "Narrow…").click();
  await dialog(page).getByRole("checkbox", { name: "send" }).uncheck();
  await expect(dialog(page).locator(".sentence")).toContainText("will be able to list, read and wait for");
  await confirm(page, "Narrow");
  await expect(page.locator("#page")).toContainText("Narrowed by");
  expect((await w.planner.send("worker", "narrowed")).code).toBe("capability_denied");

  await button(page, "Edit…").click();
  await dialog(page).getByRole("checkbox", { name: "send" }).check();
  await confirm(page, "Save");
  expect((await w.planner.send("worker", "edited")).status).toBe("queued");
  await expect(page.locator("#page")).toContainText("used just now");
});

test("two consoles make a link, and the approval is answered where the work is", async ({ page, w, serve }) => {
  const vm = await serve("--link-listen", "127.0.0.1:0");
  await vm.project("api");
  await vm.thread("builder", "api", { agent: "scripted" });
  const there = await page.context().newPage();
  await vm.open(there, "/links");
  await button(there, "Invite…").click();
  await dialog(there).getByRole("checkbox", { name: "api" }).check();
  await dialog(there).locator("[name=name]").fill("pc");
  await button(there, "Make the invite").click();
  const invite = await dialog(there).locator(".command code").innerText();
  const fingerprint = await dialog(there).locator("p code").innerText();
  await confirm(there, "Done");

  await w.open(page, "/links");
  await button(page, "Add a link…").click();
  await dialog(page).locator("[name=invite]").fill(` ${invite}\n`);
  await dialog(page).locator("[name=name]").fill("vm");
  await confirm(page, "Add");
  await expect(page.locator("#page")).toContainText(`Its fingerprint${fingerprint}`);
  await visit(page, "Planner");
  await choose(page, "Grant access…");
  await dialog(page).getByRole("checkbox", { name: "vm/api" }).check();
  await confirm(page, "Grant");

  await w.planner.send("builder", "Add /health", { environmentId: vm.environmentId });
  await expect(page.locator("#hand-offs")).toContainText("It waits for an approval on vm");
  await visit(there, "Builder");
  await expect(there.locator(".item.foreign")).toContainText("Message from Planner in pc/hq");
  await button(there, "Allow").click();
  await expect(page.locator("#hand-offs")).toHaveCount(0);
});

test("one button pauses every hand-off, and one resumes", async ({ page, w }) => {
  await w.grant("planner", ["api"]);
  await w.open(page);
  await button(await sidebar(page), "Pause all hand-offs").click();
  await expect(page.locator("#paused")).toBeVisible();
  expect((await w.planner.send("worker", "paused")).code).toBe("paused");
  await button(page, "Resume").click();
  await expect(page.locator("#paused")).toHaveCount(0);
  expect((await w.planner.send("worker", "resumed")).status).toBe("queued");
});
