// Sends the request of a button or a form, and reports how it went.
import { guarded } from "./click-guard.js";
import { closeDialog, reloadStaleDialog, showDialog } from "./dialogs.js";
import { dialog, toast } from "./dom.js";
import { clearSent, draftKey } from "./draft.js";
import { bodyOf, withLabels } from "./forms.js";
import { isHtml, messageOf, newIdempotencyKey, parseHtml, Refusal, request } from "./http.js";
import { jumpTo, refresh } from "./render.js";

/** @type {WeakSet<Element>} Buttons and forms whose last request has not yet shown its effect. */
const busy = new WeakSet();
/** @type {WeakMap<Element, string>} A dialog takes effect once, however often it is submitted. */
const dialogKeys = new WeakMap();

/**
 * @param {string} pattern such as `/threads/{id}`
 * @param {Record<string, string>} values
 */
export function navigate(pattern, values) {
  location.hash = pattern.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(values[name] ?? ""));
}

/** @param {HTMLElement} source */
const draftOf = (source) => (source.matches(".composer") ? source.querySelector("textarea") : null);

/** @param {HTMLElement} source */
function headersOf(source) {
  /** @type {Record<string, string>} */
  const headers = {};
  if (dialog.contains(source) && !dialogKeys.has(source)) dialogKeys.set(source, newIdempotencyKey());
  const draft = draftOf(source);
  const key = draft ? draftKey(draft) : dialogKeys.get(source);
  if (key) headers["idempotency-key"] = `"${key}"`;
  if (source.dataset.ifMatch) headers["if-match"] = source.dataset.ifMatch;
  return headers;
}

/**
 * @param {HTMLElement} source
 * @param {unknown} error
 * @param {string} failed what to say if the request certainly had no effect
 */
async function report(source, error, failed) {
  let form = source.closest("form");
  let message = messageOf(form && error instanceof Refusal ? withLabels(error.message, form) : error);
  if (error instanceof Refusal && error.status === 412 && dialog.contains(source)) {
    message = await reloadStaleDialog().catch(messageOf);
    form = dialog.querySelector("form");
  }
  const text = `${error instanceof Refusal ? failed : "NOT confirmed."} ${message}`.trim();
  const alert = form?.checkVisibility() && form.querySelector("[role=alert]");
  if (alert) guarded(() => (alert.textContent = text));
  else toast(text, true);
}

/**
 * @param {HTMLElement} source a button or form with `data-api`
 * @param {HTMLElement | null} [submitter] its attributes override the form's
 */
export async function submit(source, submitter) {
  if (busy.has(source)) return;
  busy.add(source);
  source.ariaBusy = "true";
  const { api = "", body: extra, done, failed = "", then } = { ...source.dataset, ...submitter?.dataset };
  const [method, path] = api.split(" ");
  const body = { ...(source instanceof HTMLFormElement && bodyOf(source)), ...JSON.parse(extra ?? "{}") };
  const draft = draftOf(source);
  try {
    const response = await request(method, path, { body, headers: headersOf(source) });
    if (isHtml(response)) return showDialog(await parseHtml(response));
    const answer = response.status === 204 ? {} : await response.json();
    guarded(() => source.closest("form")?.querySelector("[role=alert]")?.replaceChildren());
    if (dialog.contains(source)) closeDialog();
    if (draft) {
      guarded(() => clearSent(draft, body));
      jumpTo("latest");
    }
    if (answer.notice ?? done) toast(answer.notice ?? done);
    if (then) navigate(then, answer);
  } catch (error) {
    await report(source, error, failed);
  } finally {
    // A control on the page stays busy until the page has caught up, or a second click would repeat its request.
    const refreshed = refresh();
    if (!draft && !dialog.contains(source)) await refreshed;
    busy.delete(source);
    source.ariaBusy = null;
  }
}
