// Follows the server's event stream, and refreshes on each event.
import { sleep } from "./dom.js";
import { request } from "./http.js";
import { refresh, setConnected } from "./render.js";

/** Longer than two of the server's heartbeats. */
const IDLE_TIMEOUT_MS = 35_000;
const RECONNECT_MS = 1000;

let subscription = new AbortController();

/** Replaces any earlier subscription. A hidden tab has none, since a browser allows only six connections to a server. */
export async function subscribe() {
  subscription.abort();
  const { signal } = (subscription = new AbortController());
  while (!signal.aborted && !document.hidden) {
    const idle = new AbortController();
    let timer = setTimeout(() => idle.abort(), IDLE_TIMEOUT_MS);
    try {
      const response = await request("GET", "/console/events", { signal: AbortSignal.any([signal, idle.signal]) });
      const reader = response.body?.getReader();
      while (reader && !(await reader.read()).done) {
        clearTimeout(timer);
        timer = setTimeout(() => idle.abort(), IDLE_TIMEOUT_MS);
        setConnected(true);
        refresh();
      }
    } catch {
      // A failed stream is reconnected, as one that ended is.
    }
    clearTimeout(timer);
    if (signal.aborted) return;
    setConnected(false);
    await sleep(RECONNECT_MS);
  }
}
