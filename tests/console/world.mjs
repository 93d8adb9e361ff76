// What every test starts with: real servers on scratch folders, the official MCP client, and a page that is watched.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { test as base, expect } from "@playwright/test";

export { expect };
export const { HALLPASS } = process.env;

class Server {
  scratch = mkdtempSync(join(tmpdir(), "hallpass-"));
  data = join(this.scratch, "data");
  clients = [];

  constructor(flags) {
    this.flags = flags;
    mkdirSync(this.data, { mode: 0o700 });
    const command = JSON.stringify([HALLPASS, "scripted-agent"]);
    writeFileSync(join(this.data, "hallpass.toml"), `agents.profiles.scripted.command = ${command}\n`);
  }

  /** On the port that it had, if it has run before. */
  async start() {
    const listen = this.url ? new URL(this.url).host : "127.0.0.1:0";
    const flags = ["--data-dir", this.data, "--listen", listen, "--rate-limit", "0", "--log", "error", ...this.flags];
    this.process = spawn(HALLPASS, ["serve", ...flags], { stdio: ["ignore", "ignore", "inherit"] });
    const file = join(this.data, "server.json");
    const info = () => (existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : {});
    await expect.poll(() => info().pid).toBe(this.process.pid);
    ({ url: this.url, environmentId: this.environmentId } = info());
    this.token = readFileSync(join(this.data, "admin.token"), "utf8").trim();
  }

  async stop() {
    if (this.process.kill("SIGTERM")) await once(this.process, "exit");
  }

  cli(line) {
    const output = execFileSync(HALLPASS, ["--data-dir", this.data, "--json", ...line.split(" ")], { stdio: "pipe" });
    return JSON.parse(output);
  }

  async api(method, path, body) {
    const headers = { authorization: `Bearer ${this.token}`, "content-type": "application/json" };
    const response = await fetch(`${this.url}/api/v1${path}`, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    expect(response.ok, text).toBe(true);
    return text && JSON.parse(text);
  }

  async project(id, name = id) {
    const path = join(this.scratch, id);
    mkdirSync(path);
    await this.api("POST", "/projects", { id, name, path });
  }

  /** An external thread comes with a way to call its tools. A refusal is an answer too, with a `code`. */
  async thread(id, projectId, fields = {}) {
    await this.api("POST", "/threads", { id, projectId, title: id[0].toUpperCase() + id.slice(1), ...fields });
    if (fields.agent) return undefined;
    const { token } = await this.api("POST", `/threads/${id}/token`);
    const client = new Client({ name: "hallpass-tests", version: "1" });
    const requestInit = { headers: { Authorization: `Bearer ${token}` } };
    await client.connect(new StreamableHTTPClientTransport(new URL(`${this.url}/mcp`), { requestInit }));
    this.clients.push(client);
    const call = async (name, args) => JSON.parse((await client.callTool({ name, arguments: args })).content[0].text);
    return {
      call,
      send: (threadId, message, more) => call("t3_thread_send", { threadId, message, ...more }),
      take: async () => (await call("thread_inbox", { timeoutMs: 0 })).run,
      finish: ({ runId }, result) => call("thread_finish", { runId, result }),
    };
  }

  grant(sourceThreadId, targetProjectIds, terms) {
    return this.api("POST", "/grants", { sourceThreadId, targetProjectIds, ...terms });
  }

  say(thread, text, fields) {
    return this.api("POST", `/threads/${thread}/messages`, { text, ...fields });
  }

  async items(path) {
    return (await this.api("GET", path)).items;
  }

  /**
   * Signs in with a link from the command line, and goes to a page. In a console that is already open the link loads no
   * document, so this waits until the last key and the last page are gone.
   */
  async open(page, path = "/") {
    await page.evaluate(() => {
      const heading = globalThis.document.querySelector("#page h1");
      const key = heading && localStorage.getItem("hallpass.key");
      globalThis.isStale = () => heading?.isConnected || (key && key === localStorage.getItem("hallpass.key"));
    });
    await page.goto(this.cli("open").url.replace("#/", `#${path}`));
    await expect.poll(() => page.evaluate(() => globalThis.isStale?.()), { intervals: [20] }).toBeFalsy();
    await expect(page.locator("#page h1")).toBeVisible();
  }
}

export const test = base.extend({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads what a fixture needs from this pattern
  serve: async ({}, use) => {
    const servers = [];
    await use(async (...flags) => {
      const server = new Server(flags);
      servers.push(server);
      await server.start();
      return server;
    });
    for (const server of servers) {
      await Promise.all(server.clients.map((client) => client.close()));
      await server.stop();
      rmSync(server.scratch, { recursive: true });
    }
  },

  /** `planner` is in `hq`. `worker` and `backend`, which has the scripted agent, are in `api`. `web` has no threads. */
  w: async ({ serve }, use) => {
    const w = await serve("--loop-limit", "5");
    for (const project of ["hq", "api", "web"]) await w.project(project);
    w.planner = await w.thread("planner", "hq");
    w.worker = await w.thread("worker", "api");
    await w.thread("backend", "api", { agent: "scripted" });
    await use(w);
  },

  /** No test may see a script fail, an alert, a breach of the page's policy, or a request to another host. */
  page: async ({ page }, use) => {
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("dialog", (dialog) => faults.push(`alert: ${dialog.message()}`) && dialog.dismiss());
    page.on("console", (line) => /Content.Security.Policy/.test(line.text()) && faults.push(line.text()));
    page.on("request", (request) => new URL(request.url()).hostname === "127.0.0.1" || faults.push(request.url()));
    await use(page);
    expect(faults).toEqual([]);
  },
});

export const button = (within, name) => within.getByRole("button", { name, exact: true });
export const dialog = (page) => page.locator("#dialog");

/** Presses a button of the dialog, which then closes. */
export async function confirm(page, label) {
  await button(dialog(page), label).click();
  await expect(dialog(page)).toBeHidden();
}

/** Chooses an entry of the thread's menu. */
export async function choose(page, entry) {
  await button(page, "Thread actions").click();
  await button(page, entry).click();
  await expect(dialog(page)).toBeVisible();
}

/** The sidebar, which on a phone must be opened first. */
export async function sidebar(page) {
  if (await page.locator("#nav").isHidden()) await button(page, "Threads and pages").click();
  return page.locator("#nav");
}

export async function visit(page, name) {
  await (await sidebar(page)).getByRole("link", { name }).click();
}
