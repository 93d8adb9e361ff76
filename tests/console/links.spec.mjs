// What each console says of a link and of the machine at its other end.
import { button, confirm, dialog, expect, test } from "./world.mjs";

/** Links `w` to a new server, whose project `lake` is named "Data lake", and grants it to the planner. */
async function link(w, serve) {
  const vm = await serve("--link-listen", "127.0.0.1:0");
  await vm.project("lake", "Data lake");
  await vm.thread("etl", "lake");
  const { invite } = vm.cli("link invite --projects lake --name pc");
  const { id } = await w.api("POST", "/links", { invite, name: "vm" });
  const grant = await w.grant("planner", ["lake"], { environmentId: vm.environmentId });
  return { vm, id, grant };
}

test("projects across a link have their names, and its pause and outage are shown", async ({ page, w, serve }) => {
  const { vm } = await link(w, serve);
  await w.api("PATCH", "/projects/hq", { name: "Head office" });
  await w.planner.send("etl", "Import", { environmentId: vm.environmentId });
  await vm.open(page, "/threads/etl");
  await expect(page.locator("#queue")).toContainText("From Planner in pc/Head office");
  await w.open(page, "/threads/planner");
  await expect(page.locator("#holding")).toContainText("vm/Data lake");

  await vm.api("POST", "/pause");
  await expect(page.locator("#banners")).toContainText("vm is paused");
  await vm.api("POST", "/resume");
  await expect(page.locator("#banners")).toBeEmpty();
  await vm.stop();
  await expect(page.locator("#banners")).toContainText("vm cannot be reached");
});

for (const [side, source, destination] of [
  ["source", "Revoked by you", "Revoked by the user on pc"],
  ["destination", "Revoked by the user on vm", "Revoked by you"],
]) {
  test(`both ends say who cut a link at its ${side}`, async ({ page, w, serve }) => {
    const { vm, grant } = await link(w, serve);
    const cutter = side === "source" ? w : vm;
    await cutter.api("POST", `/links/${(await cutter.items("/links"))[0].id}/revoke`);
    await vm.open(page, "/links");
    await expect(page.locator("#page")).toContainText(destination);
    await w.open(page, "/links");
    await expect(page.locator("#page")).toContainText(source);
    await page.goto(`${w.url}/#/grants/${grant.id}`);
    await expect(page.locator(".facts")).toContainText(new RegExp(`${source}.*its link was revoked`));
  });
}

test("a grant that the other side has narrowed to nothing says so", async ({ page, w, serve }) => {
  const { vm, grant } = await link(w, serve);
  await w.api("POST", `/grants/${grant.id}/attenuate`, { operations: ["send"] });
  await w.open(page, "/grants");
  await vm.api("POST", `/grants/${(await vm.items("/links"))[0].grantId}/attenuate`, { operations: ["read"] });
  await expect(page.locator("#page .pill")).toHaveText("allows nothing");
});

test("a stale change to a link is refused", async ({ page, w, serve }) => {
  const { id } = await link(w, serve);
  await w.open(page, "/links");
  await button(page, "Change name or address…").click();
  await expect(dialog(page)).toBeVisible();
  await w.api("PATCH", `/links/${id}`, { name: "build-box" });
  await button(dialog(page), "Save").click();
  await expect(dialog(page).getByRole("alert")).toContainText("Name: was vm, now build-box.");
  await confirm(page, "Save");
  expect((await w.api("GET", `/links/${id}`)).name).toBe("build-box");
});

test("an open invite is listed until it is withdrawn, and then links nothing", async ({ page, w, serve }) => {
  const vm = await serve("--link-listen", "127.0.0.1:0");
  await vm.project("lake", "Data lake");
  await vm.open(page, "/links");
  const { invite } = vm.cli("link invite --projects lake --name pc");
  await expect(page.locator("#invites")).toContainText(/Any thread on pc will be able to.*Data lake.*min left/s);
  await button(page, "Withdraw").click();
  await expect(page.locator("#invites")).toHaveCount(0);
  await expect(w.api("POST", "/links", { invite, name: "vm" })).rejects.toThrow("withdrawn");
});

test("the review and a trace give remote things their names, and find them by those", async ({ page, w, serve }) => {
  const vm = await serve("--link-listen", "127.0.0.1:0");
  const [lake, pond] = await Promise.all(["Data lake", "Pond"].map((name) => vm.api("POST", "/projects", { name })));
  const etl = await vm.api("POST", "/threads", { projectId: lake.id, title: "Nightly import" });
  const { invite } = vm.cli(`link invite --projects ${lake.id},${pond.id}`);
  await w.api("POST", "/links", { invite, name: "vm" });
  const { environmentId } = vm;
  const grant = await w.grant("planner", [lake.id, pond.id], { environmentId });
  await w.grant("worker", ["web"]);
  await w.planner.send(etl.id, "Import", { environmentId, correlationId: "chain" });

  await w.open(page, "/review/grants");
  await expect(page.locator(`#${grant.id}`)).toContainText(/Never used.*Pond/s);
  await w.open(page, "/review");
  await page.getByLabel("Find in the review").fill("HQ/planner");
  await expect(page.locator("#findings-medium-no-expiry summary")).toContainText("(1)");
  await page.getByLabel("Find in the review").fill("vm/Data lake");
  await expect(page.locator(".map")).toContainText("vm/Data lake");
  await expect(page.locator(".map")).not.toContainText("web");
  await w.open(page, "/trace?id=chain");
  await expect(page.locator(".trace")).toContainText("Nightly import in vm/Data lake");
});

test("a hand-off across a link keeps its task and its names, and its project is its own", async ({
  page,
  w,
  serve,
}) => {
  const vm = await serve("--link-listen", "127.0.0.1:0");
  await vm.project("api", "Données");
  const builder = await vm.thread("t77", "api", { title: "Remote builder" });
  await w.api("POST", "/links", { invite: vm.cli("link invite --projects api").invite, name: "vm" });
  const { environmentId } = vm;
  await Promise.all([w.grant("planner", ["api"]), w.grant("planner", ["api"], { environmentId })]);
  await w.planner.send("worker", "Add totals");
  await w.planner.send("t77", "Import the orders", { environmentId });
  await builder.finish(await builder.take(), "Done");

  await w.open(page, "/handoffs");
  const rows = page.locator(".handoff");
  await expect(rows.first()).toContainText(/Remote builder in vm\/Données\s*completed\s*Import the orders/);
  await page.locator("#find-project").selectOption({ label: "api" });
  await expect(rows).toHaveText([/Add totals/]);
  await page.locator("#find-project").selectOption({ label: "Any" });
  await page.getByLabel("Find a hand-off").fill("builder vm/données ORDERS");
  await expect(rows).toHaveText([/Import the orders/]);
});
