// The one dialog: opening it, refreshing it, and reloading it after a save that came too late.
import { guarded } from "./click-guard.js";
import { all, dialog } from "./dom.js";
import { changedFields, setField, snapshot } from "./forms.js";
import { fetchFragment } from "./http.js";
import { morph } from "./morph.js";
import { updatePreview } from "./preview.js";

/** Where the open dialog came from, and what its fields held then. */
let opened = { path: "", fields: snapshot(dialog) };

/** @param {DocumentFragment} content */
export function showDialog(content, path = "") {
  guarded(() => {
    dialog.replaceChildren(content);
    if (!dialog.open) dialog.showModal();
  });
  opened = { path, fields: snapshot(dialog) };
  (all(dialog, "[autofocus]")[0] ?? dialog.querySelector("button"))?.focus();
  updatePreview(dialog.querySelector("form"));
}

/** @param {string} path */
export const openDialog = async (path) => showDialog(await fetchFragment(path), path);

export const closeDialog = () => guarded(() => dialog.close());

/** Fetches the dialog again if it is a live one. */
export async function refreshDialog() {
  const form = dialog.querySelector("form");
  if (form?.dataset.live === undefined) return;
  const content = await fetchFragment(form.dataset.live || opened.path);
  if (!form.isConnected) return;
  guarded(() => morph(dialog, content));
  updatePreview(form);
}

/**
 * Loads the dialog afresh after someone else changed its subject, and says what they changed. The user's own edits are
 * kept in the fields that the other change left alone.
 */
export async function reloadStaleDialog() {
  const [before, edited] = [opened.fields, snapshot(dialog)];
  await openDialog(opened.path);
  const { fields } = opened;
  const theirs = changedFields(before, fields);
  for (const name of changedFields(before, edited).filter((it) => !theirs.includes(it))) {
    setField(dialog, name, edited.get(name)?.values ?? []);
  }
  updatePreview(dialog.querySelector("form"));
  const changes = theirs.map(
    (it) => `${fields.get(it)?.label}: was ${before.get(it)?.text}, now ${fields.get(it)?.text}.`,
  );
  return ["This was changed elsewhere while the dialog was open.", ...changes, "Check it, and try again."].join(" ");
}

// A dialog may hold a secret that is shown once.
dialog.addEventListener("close", () => dialog.open || dialog.replaceChildren());
