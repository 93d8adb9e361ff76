// Updates part of the page in place, so that focus, selection, scroll position and what the user entered all stay.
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
 * Makes the children of `target` match those of `source`. A checkbox in a list needs an id on its row, or a
 * neighbour could inherit its tick.
 * @param {Element} target
 * @param {ParentNode} source
 */
export function morph(target, source) {
  Idiomorph.morph(target, [...source.childNodes], {
    morphStyle: "innerHTML",
    callbacks: {
      beforeNodeMorphed: (current, next) => !isPreserved(current, next) && !current.isEqualNode(next),
      beforeAttributeUpdated: (name, element) => !isUserState(name, element),
    },
  });
}
