// The shell's fixed elements.

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {ParentNode} parent
 * @param {string} selector
 */
export const all = (parent, selector) => /** @type {T[]} */ ([...parent.querySelectorAll(selector)]);

export const page = byId("page");
export const nav = byId("nav");
export const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));

/** @param {number} ms */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * A failure stays until it is dismissed.
 * @param {string} text
 */
export function toast(text, failed = false) {
  const note = Object.assign(document.createElement(failed ? "button" : "p"), { textContent: text });
  note.className = failed ? "toast bad" : "toast";
  byId("toast").replaceChildren(note);
  if (failed) note.onclick = () => note.remove();
  else setTimeout(() => note.remove(), Math.max(4000, 60 * text.length));
}
