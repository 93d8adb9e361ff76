// What the console says of a grant is what calls get.
import { button, choose, confirm, dialog, expect, test } from "./world.mjs";

const inMinutes = (minutes) => new Date(Date.now() + minutes * 60_000).toISOString();

test("Revoke says what another grant and an attachment still allow, and ends those too", async ({ page, w }) => {
  const grant = await w.grant("planner", ["api"]);
  await w.grant("planner", ["api", "web"], { operations: ["read"] });
  await w.grant("planner", ["web"]);
  await w.say("planner", "See this", { attachedThreadIds: ["worker"] });
  await w.planner.take();
  await w.open(page, `/grants/${grant.id}`);

  await button(page, "Revoke").click();
  await expect(dialog(page)).toContainText("keeps some access to api");
  await expect(dialog(page).locator(".remaining")).toContainText([
    "may still read the threads in api and web",
    "may still read Worker in api",
  ]);
  await dialog(page).getByLabel("Revoke that grant too").check();
  await dialog(page).getByLabel("Take that back too").check();
  await confirm(page, "Revoke");
  expect((await w.planner.call("t3_thread_read", { threadId: "worker" })).code).toBe("grant_revoked");
  expect(await w.items("/grants?state=active")).toMatchObject([{ targetProjectIds: ["web"] }]);
});

test("Revoke tells lost projects from kept ones, and lists only what it ends", async ({ page, w }) => {
  await w.thread("frontend", "web");
  const [wide, narrow] = [await w.grant("planner", ["api", "web"]), await w.grant("planner", ["web"])];
  await w.planner.send("worker", "Under the wide one", { grantId: wide.id });
  await w.planner.send("frontend", "Under the narrow one", { grantId: narrow.id });
  await w.open(page, "/threads/planner");
  await button(page, "Revoke").click();
  await expect(dialog(page)).toContainText("2 queued");
  await dialog(page).locator(`#revoke-${narrow.id} input`).uncheck();
  await expect(dialog(page)).toContainText(/loses its access to api at once.*keeps some access to web\..*1 queued/s);
  await expect(dialog(page)).not.toContainText("Under the narrow one");
  await confirm(page, "Revoke and cancel queued");
  expect([await w.items("/threads/worker/queue"), (await w.items("/threads/frontend/queue")).length]).toEqual([[], 1]);
});

test("Narrow warns only when another grant allows what is taken away", async ({ page, w }) => {
  const grant = await w.grant("planner", ["api", "web"]);
  await w.grant("planner", ["api"], { operations: ["send"] });
  await w.open(page, `/grants/${grant.id}`);
  await button(page, "Narrow…").click();
  await dialog(page).getByRole("checkbox", { name: "web" }).uncheck();
  await expect(dialog(page).locator(".sentence")).toContainText("the threads in api, with no expiry");
  await expect(dialog(page).locator(".remaining")).toHaveCount(0);
  await dialog(page).getByRole("checkbox", { name: "send" }).uncheck();
  await expect(dialog(page).locator(".remaining")).toContainText("may still message the threads in api");
  await expect(dialog(page).locator(".sentence")).toContainText("already messaged may still reply");
  await dialog(page).getByLabel("Revoke that grant too").check();
  await confirm(page, "Narrow");
  expect((await w.planner.send("worker", "hello")).code).toBe("capability_denied");
});

test("Edit keeps an expiry to the second, and offers every preset", async ({ page, w }) => {
  const grant = await w.grant("planner", ["api"], { expiresAt: inMinutes(23 * 60 + 40) });
  const expiry = async () => (await w.api("GET", `/grants/${grant.id}`)).expiresAt;
  await w.open(page, `/grants/${grant.id}`);
  await button(page, "Edit…").click();
  await expect(dialog(page).getByLabel("Expires").locator(":checked")).toHaveText(/As it is: in 23 h (39|40) min/);
  await confirm(page, "Save");
  expect(await expiry()).toBe(grant.expiresAt);

  await button(page, "Edit…").click();
  await dialog(page).getByLabel("Expires").selectOption({ label: "In 24 hours" });
  const earliest = Date.now() + 86_400_000 - 1000;
  await confirm(page, "Save");
  expect(Date.parse(await expiry())).toBeGreaterThan(earliest);
  expect(Date.parse(await expiry())).toBeLessThan(Date.now() + 86_400_000);
});

test("a grant's page gives the ceiling that sends meet, and its replies", async ({ page, w }) => {
  await w.thread("deployer", "api", { runtimeMode: "auto" });
  const grant = await w.grant("planner", ["api"], { maxRuntimeMode: "full-access" });
  await w.open(page, `/grants/${grant.id}`);
  await expect(page.locator(".sentence")).toContainText("up to approval-required, which may reply");
  await expect(page.locator(".facts")).toContainText(/as far as full-access.*Replies.*may message the holder/);
  expect((await w.planner.send("deployer", "go")).code).toBe("runtime_mode_escalation_denied");
  await w.api("PATCH", "/threads/planner", { runtimeMode: "auto" });
  await expect(page.locator(".sentence")).toContainText("up to auto,");
  expect((await w.planner.send("deployer", "go")).status).toBe("queued");
});

test("Edit warns of reach through other threads, as Grant does", async ({ page, w }) => {
  await w.thread("frontend", "web");
  await w.project("docs");
  await w.grant("worker", ["web"]);
  const grant = await w.grant("planner", ["docs"]);
  await w.open(page, `/grants/${grant.id}`);
  await button(page, "Edit…").click();
  await dialog(page).getByRole("checkbox", { name: "api" }).check();
  await expect(dialog(page).locator(".review-preview")).toContainText("through others");
});

test("a grant with no project left is not shown as active", async ({ page, w }) => {
  await w.grant("planner", ["web"]);
  await w.open(page, "/grants");
  await expect(page.locator("#page .pill")).toHaveText("active");
  await w.api("DELETE", "/projects/web");
  await expect(page.locator("#page .pill")).toHaveText("allows nothing");
});

test("grants are found by their thread or project", async ({ page, w }) => {
  await w.grant("planner", ["api"]);
  await w.grant("worker", ["web"]);
  await w.open(page, "/grants");
  await page.getByLabel("Find a grant").fill(" WEB");
  await expect(page.locator("#page li")).toHaveText([/Worker in api/]);
});

test("Continue says that it cannot start messages whose grant has ended", async ({ page, w }) => {
  const grant = await w.grant("planner", ["api"]);
  for (let n = 1; n <= 7; n++) await w.planner.send("worker", `task ${n}`);
  await w.api("POST", `/grants/${grant.id}/revoke`);
  await w.open(page, "/threads/worker");
  await expect(page.locator("#looping")).toContainText("skips 2 messages whose grant has ended");
  await button(page, "Continue").click();
  await expect(page.locator("#toast")).toContainText(/Nothing released.*2 messages whose grant has ended/);
});

test("a refusal names a field by its label", async ({ page, w }) => {
  const grant = await w.grant("planner", ["api"]);
  await w.open(page, `/grants/${grant.id}`);
  await button(page, "Narrow…").click();
  await dialog(page).getByRole("checkbox", { name: "api" }).uncheck();
  await button(dialog(page), "Narrow").click();
  await expect(dialog(page).getByRole("alert")).toContainText("“Projects” is empty");
  await expect(dialog(page)).not.toContainText("targetProjectIds");

  await page.goto(`${w.url}/#/projects/web`);
  // The grant's page has that button too.
  await expect(page.locator("#page h1")).toHaveText("web");
  await button(page, "Edit…").click();
  await dialog(page).locator("[name=path]").fill("relative");
  await button(dialog(page), "Save").click();
  await expect(dialog(page).getByRole("alert")).toContainText("“Folder” must be");

  await page.goto(`${w.url}/#/threads/planner`);
  await choose(page, "Rename…");
  await dialog(page).getByLabel("Title").fill(" ");
  await button(dialog(page), "Save").click();
  await expect(dialog(page).getByRole("alert")).toContainText("“Title”");
});

test("Renew names the results that it would leave withheld", async ({ page, w }) => {
  const frontend = await w.thread("frontend", "web");
  const { id } = await w.grant("planner", ["api", "web"]);
  for (const thread of ["worker", "frontend"]) await w.planner.send(thread, "Go", { replyWhenDone: true });
  await w.api("POST", `/grants/${id}/attenuate`, { targetProjectIds: ["api"], expiresAt: inMinutes(0.05) });
  await expect.poll(async () => (await w.api("GET", `/grants/${id}`)).state).toBe("expired");
  for (const worker of [w.worker, frontend]) await worker.finish(await worker.take(), "Done");
  await w.open(page, "/threads/planner");
  await button(page, "Renew…").click();
  await expect(dialog(page)).toContainText(/delivers 1 withheld result.*does not deliver 1 withheld result.*in web/s);
  await confirm(page, "Renew");
  expect(await w.items("/threads/planner/queue")).toMatchObject([{ senderThreadId: "worker" }]);
});
