// Requests to the server, with this browser's key.
import { all, sleep } from "./dom.js";

export const KEY_ITEM = "hallpass.key";
export const PREFERENCES_ITEM = "hallpass.preferences";
export const SIGN_IN_PATH = "/console/sign-in";
const TIMEOUT_MS = 30_000;

/** The server answered, and refused. After any other error it is unknown whether the request took effect. */
export class Refusal extends Error {
  /** @param {string} detail */
  constructor(detail, status = 404) {
    super(detail);
    this.status = status;
  }
}

/**
 * An error's message, as a sentence.
 * @param {unknown} error
 */
export function messageOf(error) {
  const message = error instanceof Error ? error.message : String(error);
  return message.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1));
}

/** 128 random bits. `crypto.randomUUID` is missing on a page that is served over plain HTTP. */
export const newIdempotencyKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * Signs out after the server refused a key. A new sign-in ends the old key just before it stores the new one, so this
 * waits for that.
 * @param {string | null} key
 */
async function forgetKey(key) {
  await sleep(1000);
  if (key !== localStorage.getItem(KEY_ITEM)) return;
  localStorage.removeItem(KEY_ITEM);
  sessionStorage.clear();
  location.reload();
}

/**
 * Throws on anything but a 2xx response.
 * @param {string} method
 * @param {string} path
 * @param {{body?: object, headers?: Record<string, string>, signal?: AbortSignal}} [options]
 */
export async function request(method, path, { body, headers, signal = AbortSignal.timeout(TIMEOUT_MS) } = {}) {
  const key = localStorage.getItem(KEY_ITEM);
  headers = { ...headers, authorization: `Bearer ${key}`, "content-type": "application/json" };
  const response = await fetch(path, { method, headers, body: JSON.stringify(body), signal, redirect: "error" }).catch(
    () => undefined,
  );
  if (response?.ok) return response;
  const problem = await response?.json().catch(() => undefined);
  if (!response || !problem?.detail) {
    throw new Error("No answer came from hallpass. Check that it is running, and try again.");
  }
  if (response.status === 401 && path !== SIGN_IN_PATH) forgetKey(key);
  throw new Refusal(problem.detail, response.status);
}

/** @param {Response} response */
export const isHtml = (response) => response.headers.get("content-type")?.startsWith("text/html");

/**
 * Parses a fragment, and puts its times in the browser's time zone.
 * @param {Response} response
 */
export async function parseHtml(response) {
  if (!isHtml(response)) throw new Refusal("There is no such page.");
  const template = document.createElement("template");
  template.innerHTML = await response.text();
  for (const time of all(template.content, "time")) {
    time.title = new Date(time.getAttribute("datetime") ?? "").toLocaleString();
    if ("absolute" in time.dataset) time.textContent = time.title;
  }
  return template.content;
}

/** @param {string} path */
export async function fetchFragment(path, parameters = new URLSearchParams()) {
  const url = new URL(`/console${path.replace(/^\/(\?|$)/, "/overview$1")}`, location.origin);
  // The path comes from the address bar, so a link from anywhere could point it at another route.
  if (!url.pathname.startsWith("/console/")) throw new Refusal("There is no such page.");
  const preferences = new URLSearchParams(localStorage.getItem(PREFERENCES_ITEM) ?? "");
  for (const [name, value] of [...preferences, ...parameters]) url.searchParams.set(name, value);
  return parseHtml(await request("GET", url.pathname + url.search));
}
