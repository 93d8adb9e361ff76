// Updates part of the page in place, so that focus, selection, scroll position and what the user entered all stay.
import { all } from "./dom.js";
import { Idiomorph } from "./vendor/idiomorph-0.8.0/idiomorph.esm.js";

/** State that the user sets, and that a refresh must not reset. */
const USER_STATE = ["open", "checked", "selected", "value"];

/**
 * @param {string} name
 * @param {Element} element
 */
const isUserState = (name, element) => USER_STATE.includes(name) && !element.matches("[type=hidden]");

/**
 * @param {Node} current
 * @param {Node} next
 */
const isPreserved = (current, next) =>
  [current, next].every((node) => node instanceof Element && node.hasAttribute("data-preserve"));

/**
 * What tells the list that a choice is in from the others in `root`.
 * @param {ParentNode} root
 * @param {Element} choice
 */
function listOf(root, choice) {
  const form = choice.closest("form");
  const action = form && root.contains(form) ? form.dataset.api : "";
  return JSON.stringify([action, choice.closest("[name]")?.getAttribute("name")]);
}

/**
 * Gives each choice an id that says what it stands for. Matched by its place, it would pass its tick to a neighbour
 * when the list changes.
 * @param {ParentNode} root
 */
function identifyChoices(root) {
  /** @type {HTMLInputElement[]} */
  const choices = all(root, "[type=checkbox], [type=radio], option");
  for (const choice of choices) choice.id = encodeURIComponent(listOf(root, choice) + JSON.stringify(choice.value));
}

/**
 * A choice that joins a list which the user may have read already starts unticked.
 * @param {ParentNode} shown
 * @param {ParentNode} next
 */
function untickLateChoices(shown, next) {
  const known = all(shown, "[type=checkbox]");
  const ids = new Set(known.map((choice) => choice.id));
  const lists = new Set(known.map((choice) => listOf(shown, choice)));
  for (const choice of all(next, "[type=checkbox][checked]")) {
    if (lists.has(listOf(next, choice)) && !ids.has(choice.id)) choice.removeAttribute("checked");
  }
}

/**
 * Makes the children of `target` match those of `source`.
 * @param {Element} target
 * @param {ParentNode} source
 */
export function morph(target, source) {
  [target, source].forEach(identifyChoices);
  untickLateChoices(target, source);
  Idiomorph.morph(target, [...source.childNodes], {
    morphStyle: "innerHTML",
    callbacks: {
      beforeNodeMorphed: (current, next) => !isPreserved(current, next) && !current.isEqualNode(next),
      beforeAttributeUpdated: (name, element) => !isUserState(name, element),
    },
  });
}
