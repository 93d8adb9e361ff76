// Makes a click act on what the user saw, once. A control that takes another's place on the screen ignores the pointer
// for a moment, so neither the second half of a double click nor a click that races an update can land on it.
import { all } from "./dom.js";

/** The usual double-click interval, and more than the time that it takes to react to a change. */
const DELAY_MS = 600;
const CONTROLS = "button, a, label.choice";

/** @typedef {{control: HTMLElement, action: string, box: DOMRect}} Placement */

/** @type {(Placement & {until: number})[]} */
let vacated = [];
let timer = 0;

/**
 * Identifies what activating a control would do.
 * @param {Element | null} control
 */
function actionOf(control) {
  if (!(control instanceof HTMLElement)) return "";
  const form = control instanceof HTMLButtonElement && control.type === "submit" ? control.form : null;
  const inputs = form ? all(form, "[type=hidden]") : all(control, "input");
  const values = inputs.map((input) => input.getAttribute("value"));
  return JSON.stringify([control.getAttribute("href"), control.dataset, form?.dataset.api, values]);
}

/**
 * The controls that a pointer can reach now.
 * @returns {Placement[]}
 */
function placements() {
  for (const control of all(document, ".settling")) control.classList.remove("settling");
  return all(document, CONTROLS).flatMap((control) => {
    const box = control.getBoundingClientRect();
    if (!box.width || box.bottom < 0 || box.top > innerHeight) return [];
    const isHit = (/** @type {number} */ y) => control.contains(document.elementFromPoint(box.x + box.width / 2, y));
    return isHit(box.top + 3) || isHit(box.bottom - 3) ? [{ control, action: actionOf(control), box }] : [];
  });
}

/**
 * @param {DOMRect} a
 * @param {DOMRect} b
 */
const overlap = (a, b) => a.left + 1 < b.right && b.left + 1 < a.right && a.top + 1 < b.bottom && b.top + 1 < a.bottom;

/**
 * @param {Placement} a
 * @param {Placement} b
 */
const isSame = (a, b) => a.action === b.action && Math.hypot(a.box.x - b.box.x, a.box.y - b.box.y) < 1;

function block(current = placements()) {
  vacated = vacated.filter(({ until }) => until > performance.now());
  for (const { control, action, box } of current) {
    const displaces = vacated.some((old) => old.action !== action && overlap(old.box, box));
    control.classList.toggle("settling", displaces);
  }
  clearTimeout(timer);
  if (vacated.length) timer = setTimeout(() => block(), vacated[0].until - performance.now());
}

/**
 * Every change that can move, add or remove a control goes through this.
 * @param {() => void} change
 */
export function guarded(change) {
  const [before, focused] = [placements(), document.activeElement];
  const focusedAction = actionOf(focused);
  change();
  // An update may reuse the focused button for another action, which a second Enter would then take.
  if (focused instanceof HTMLButtonElement && actionOf(focused) !== focusedAction) focused.blur();
  const [after, until] = [placements(), performance.now() + DELAY_MS];
  vacated.push(...before.filter((old) => !after.some((it) => isSame(old, it))).map((old) => ({ ...old, until })));
  block(after);
}

/** @param {Event} event */
const controlOf = ({ target }) => (target instanceof Element ? target.closest("button") : null);

/** @param {Event} event */
function cancel(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

/** @type {{control: Element | null, action: string}} */
let pressed = { control: null, action: "" };

addEventListener(
  "pointerdown",
  (event) => (pressed = { control: controlOf(event), action: actionOf(controlOf(event)) }),
);

addEventListener(
  "click",
  (event) => {
    const control = controlOf(event);
    const changedWhilePressed = event.detail > 0 && control === pressed.control && actionOf(control) !== pressed.action;
    if (control && (event.detail > 1 || changedWhilePressed)) cancel(event);
  },
  { capture: true },
);

// A held Enter would open a dialog and then confirm it.
addEventListener(
  "keydown",
  (event) => event.repeat && event.key === "Enter" && !(event.target instanceof HTMLTextAreaElement) && cancel(event),
  { capture: true },
);
