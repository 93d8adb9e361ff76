// Reads a form's fields, and describes them in the words of their labels.
import { all } from "./dom.js";

/** @typedef {Map<string, {label: string, values: string[], text: string}>} Snapshot */

/**
 * @param {ParentNode} form
 * @returns {HTMLInputElement[]}
 */
const fieldsOf = (form) => all(form, "[name]");

/** @param {HTMLInputElement} field */
const isSet = (field) => field.checked || !["checkbox", "radio"].includes(field.type);

/** @param {HTMLInputElement} field */
const nameOf = (field) => field.name.replace("[]", "");

/**
 * With `data-lines="numbers"`, a line of digits is a number. Any other line is left for the server to refuse.
 * @param {HTMLInputElement} field
 */
function linesOf(field) {
  const numbers = field.dataset.lines === "numbers";
  const lines = field.value.split(numbers ? /[\s,]+/ : "\n").filter((line) => line.trim());
  return lines.map((line) => (numbers && /^\d+$/.test(line) ? Number(line) : line));
}

/**
 * The form as a JSON body: `name[]` is a list, as are the lines of a field with `data-lines`. Any other
 * checkbox is a boolean, a number field is a number, and an empty field is null.
 * @param {HTMLFormElement} form
 */
export function bodyOf(form) {
  /** @type {Record<string, any>} */
  const body = {};
  for (const field of fieldsOf(form)) {
    if (field.name.endsWith("[]"))
      (body[nameOf(field)] ??= []).push(...(isSet(field) && field.value ? [field.value] : []));
    else if ("lines" in field.dataset) body[field.name] = linesOf(field);
    else if (field.type === "checkbox") body[field.name] = field.checked;
    else if (field.type === "number" && field.value) body[field.name] = Number(field.value);
    else if (isSet(field)) body[field.name] = field.value || null;
  }
  return body;
}

/** @param {HTMLInputElement} field */
function labelOf(field) {
  const legend = field.name.endsWith("[]") ? field.closest("fieldset")?.querySelector("legend") : null;
  const words = [...(field.closest("label")?.childNodes ?? [])].find((node) => node instanceof Text);
  return (legend ?? words)?.textContent ?? field.ariaLabel ?? "";
}

/** @param {HTMLInputElement | HTMLSelectElement} field */
function shownValue(field) {
  if (field instanceof HTMLSelectElement)
    return field.selectedOptions[0]?.dataset.says ?? field.selectedOptions[0]?.text;
  if (field.type !== "checkbox") return field.value;
  return field.name.endsWith("[]") ? field.closest("label")?.textContent : "yes";
}

/**
 * Replaces the API's field names in a refusal with the form's labels. A name that is also a word, such as `path`, is
 * replaced only where it begins the message.
 * @param {string} message
 * @param {HTMLFormElement} form
 */
export function withLabels(message, form) {
  const labels = new Map(fieldsOf(form).map((field) => [nameOf(field), labelOf(field)]));
  return message.replace(/^\w+(\[\d+\])?|\b[a-z]+[A-Z]\w*/g, (word) => {
    const label = labels.get(word.replace(/\[.*/, ""));
    return label ? `“${label}”` : word;
  });
}

/**
 * What the form's labelled fields hold now.
 * @param {ParentNode} form
 * @returns {Snapshot}
 */
export function snapshot(form) {
  const labelled = fieldsOf(form).filter((field) => labelOf(field) && !field.closest("[data-result]"));
  return new Map(
    labelled.map((first) => {
      const set = labelled.filter((field) => field.name === first.name && isSet(field));
      const text = set.map(shownValue).join(", ") || "none";
      return [first.name, { label: labelOf(first), values: set.map((field) => field.value), text }];
    }),
  );
}

/**
 * The names of the fields that differ.
 * @param {Snapshot} before
 * @param {Snapshot} after
 */
export const changedFields = (before, after) =>
  [...after.keys()].filter((name) => String(before.get(name)?.values) !== String(after.get(name)?.values));

/**
 * @param {ParentNode} form
 * @param {string} name
 * @param {string[]} values
 */
export function setField(form, name, values) {
  for (const field of fieldsOf(form).filter((it) => it.name === name)) {
    const offered = field instanceof HTMLSelectElement ? [...field.options].map((it) => it.value) : values;
    if (field.type === "checkbox") field.checked = values.includes(field.value);
    else if (offered.includes(values[0])) field.value = values[0];
  }
}
