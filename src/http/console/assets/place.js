// Where the reader was on each page of the tab's history, so that Back and a reload return there.
import { all, byId, page } from "./dom.js";
import { newIdempotencyKey } from "./http.js";

/**
 * `top` is null at the end of a conversation. `unfolded` has the ids of the rows that were opened.
 * @typedef {{parameters: string, fields: Record<string, string>, unfolded: string[], top: number | null}} Place
 */

/** @returns {HTMLInputElement[]} */
const searchFields = () => all(page, "[data-search]");

/** Names the current entry of the history. Two visits to one page are two entries. */
export function historyEntry() {
  if (!history.state) history.replaceState(newIdempotencyKey(), "");
  return `hallpass.place.${history.state}`;
}

/**
 * @param {string} entry the one that the page shows
 * @param {URLSearchParams} parameters
 */
export function savePlace(entry, parameters) {
  const isAtEnd = page.classList.contains("following");
  const kept = [...parameters].filter(([name]) => !(isAtEnd && name === "from"));
  /** @type {Place} */
  const place = {
    parameters: String(new URLSearchParams(kept)),
    fields: Object.fromEntries(searchFields().map((field) => [field.id, field.value])),
    unfolded: all(page, "li[id]:has(> details[open])").map((row) => row.id),
    top: isAtEnd ? null : byId("scroll").scrollTop,
  };
  sessionStorage.setItem(entry, JSON.stringify(place));
}

/**
 * @param {string} entry
 * @returns {Place | null}
 */
export const savedPlace = (entry) => JSON.parse(sessionStorage.getItem(entry) ?? "null");

/** @param {Place} place of the page that has just been fetched with its parameters */
export function returnTo({ fields, unfolded, top }) {
  for (const field of searchFields()) field.value = fields[field.id] ?? "";
  for (const id of unfolded) document.getElementById(id)?.querySelector("details")?.setAttribute("open", "");
  if (top !== null) byId("scroll").scrollTop = top;
}
