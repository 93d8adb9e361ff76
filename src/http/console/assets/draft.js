// The message being written, with its attachments. It lasts as long as the tab, through navigation and reloads.
import { all, byId, page } from "./dom.js";
import { newIdempotencyKey } from "./http.js";

/**
 * @typedef {{id: string, title: string}} Attachment
 * @typedef {{text: string, attachments: Attachment[], idempotencyKey: string}} Draft
 */

const textarea = () => /** @type {HTMLTextAreaElement | null} */ (page.querySelector(".composer textarea"));

/**
 * @param {HTMLTextAreaElement} field
 * @returns {Draft}
 */
function load(field) {
  const empty = { text: "", attachments: [], idempotencyKey: newIdempotencyKey() };
  return JSON.parse(sessionStorage.getItem(`hallpass.${field.id}`) ?? "null") ?? empty;
}

/**
 * An edited draft is another message, and gets another key. An unchanged one is sent once, however often it is retried.
 * @param {HTMLTextAreaElement} field
 * @param {(draft: Draft) => Partial<Draft>} edit
 */
function update(field, edit) {
  const draft = load(field);
  const edited = { ...draft, ...edit(draft), idempotencyKey: newIdempotencyKey() };
  sessionStorage.setItem(`hallpass.${field.id}`, JSON.stringify(edited));
  restoreDraft();
}

/** @param {Attachment} attachment */
function chip({ id, title }) {
  const content = document.importNode(/** @type {HTMLTemplateElement} */ (byId("chip")).content, true);
  content.querySelector("input")?.setAttribute("value", id);
  content.querySelector("bdi")?.append(title);
  content.querySelector("button")?.setAttribute("data-detach", id);
  return content;
}

/** Puts the stored draft in the composer, if the page has one. */
export function restoreDraft() {
  const field = textarea();
  if (!field) return;
  const { text, attachments } = load(field);
  if (field.value !== text) field.value = text;
  const shown = all(page, ".chips input").map((input) => input.getAttribute("value"));
  if (shown.join() !== attachments.map(({ id }) => id).join()) {
    page.querySelector(".chips")?.replaceChildren(...attachments.map(chip));
  }
}

/** @param {HTMLTextAreaElement} field */
export const saveText = (field) => update(field, () => ({ text: field.value }));

/** @param {HTMLTextAreaElement} field */
export const draftKey = (field) => load(field).idempotencyKey;

/**
 * Attaches a thread or, with no title, detaches it.
 * @param {string} id
 * @param {string} [title]
 */
export function setAttachment(id, title) {
  const [field, added] = [textarea(), title === undefined ? [] : [{ id, title }]];
  if (field) update(field, (draft) => ({ attachments: [...draft.attachments.filter((it) => it.id !== id), ...added] }));
  field?.focus();
}

/**
 * Removes what was sent. What was added while the request was in flight stays.
 * @param {HTMLTextAreaElement} field
 * @param {Record<string, any>} sent
 */
export function clearSent(field, sent) {
  update(field, ({ text, attachments }) => ({
    text: text.startsWith(sent.text) ? text.slice(sent.text.length) : text,
    attachments: attachments.filter(({ id }) => !sent.attachedThreadIds?.includes(id)),
  }));
}
