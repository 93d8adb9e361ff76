// Serves a scratch folder, and runs the suite's scenarios against it as one thread.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { globSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import http from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** Each scenario, with its revisions. The others need features that hallpass does not offer, or the suite's own tools. */
const SCENARIOS = {
  "server-initialize": ["2025-06-18", "2025-11-25"],
  ping: ["2025-06-18", "2025-11-25"],
  "tools-list": ["2025-06-18", "2025-11-25", "2026-07-28"],
  "dns-rebinding-protection": ["2025-11-25", "2026-07-28"],
  "http-header-validation": ["2026-07-28"],
  "server-stateless": ["2026-07-28"],
  caching: ["2026-07-28"],
};

/** Checks within those scenarios that do not apply, for the same reasons. */
const NOT_APPLICABLE = new Set([
  "sep-2549-prompts-list-caching-hints",
  "sep-2549-resources-list-caching-hints",
  "sep-2549-resources-templates-list-caching-hints",
  "sep-2575-http-server-no-independent-requests-on-stream",
  "sep-2575-missing-capability-http-400",
  "sep-2575-server-no-log-without-loglevel",
  "sep-2575-server-rejects-undeclared-capability",
]);

const [binary, suite] = process.argv.slice(2);
const scratch = mkdtempSync(join(tmpdir(), "hallpass-conformance-"));
const data = join(scratch, "data");

function hallpass(...args) {
  return execFileSync(binary, ["--data-dir", data, ...args], { encoding: "utf8" }).trim();
}

/** The suite sends no credential. This adds one, and passes all else on as it is, `Host` and `Origin` included. */
async function proxy(server, token) {
  const listener = http.createServer((request, response) => {
    const headers = [...request.rawHeaders, "Authorization", `Bearer ${token}`];
    const forwarded = http.request(new URL(request.url, server), { method: request.method, headers }, (answer) => {
      response.writeHead(answer.statusCode, answer.rawHeaders);
      answer.pipe(response);
    });
    forwarded.on("error", () => response.destroy());
    request.pipe(forwarded);
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  return listener;
}

/** Runs one scenario, prints its checks that apply and did not pass, and says whether it passed. */
async function passes(url, scenario, revision) {
  const results = join(scratch, `${scenario}-${revision}`);
  const args = ["server", "--url", url, "--scenario", scenario, "--spec-version", revision, "--output-dir", results];
  await once(spawn(suite, args, { stdio: ["ignore", "ignore", "inherit"] }), "exit");
  const all = globSync(join(results, "*/checks.json")).flatMap((file) => JSON.parse(readFileSync(file, "utf8")));
  const checks = all.filter((check) => !NOT_APPLICABLE.has(check.id));
  const passed = checks.filter((check) => check.status === "SUCCESS");
  const failed = checks.filter((check) => ["FAILURE", "WARNING"].includes(check.status));
  console.log(`${scenario} ${revision}: ${passed.length} passed, ${failed.length} failed`);
  for (const check of failed) console.log(`  ${check.id}: ${check.errorMessage}`);
  return passed.length > 0 && failed.length === 0;
}

const server = spawn(binary, ["--data-dir", data, "serve", "--listen", "127.0.0.1:0"], {
  stdio: ["ignore", "pipe", "inherit"],
});
const stopped = once(server, "exit");
let listener;
try {
  // It greets once it serves.
  await Promise.race([once(server.stdout, "data"), stopped]);
  hallpass("project", "create", "hq");
  hallpass("thread", "create", "planner", "--project", "hq");
  const { url } = JSON.parse(readFileSync(join(data, "server.json"), "utf8"));
  listener = await proxy(url, hallpass("thread", "token", "planner"));
  for (const [scenario, revisions] of Object.entries(SCENARIOS)) {
    for (const revision of revisions) {
      if (!(await passes(`http://127.0.0.1:${listener.address().port}/mcp`, scenario, revision))) process.exitCode = 1;
    }
  }
} finally {
  listener?.close();
  server.kill();
  await stopped;
  rmSync(scratch, { recursive: true });
}
