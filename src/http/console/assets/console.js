// The server renders every page. These scripts fetch it, keep it up to date, and act on its attributes:
//
//   data-api="METHOD PATH"   a button or form sends that request, a form with its fields as JSON. An HTML response fills
//                            the dialog, and a JSON response's `notice` is shown
//   data-body                the button's JSON body, or more fields for its form
//   data-if-match            the entity tag of what the form edits
//   data-done, data-failed   what to say afterwards
//   data-then="/a/{id}"      the page to go to afterwards, filled in from the response
//   data-go="/a/{field}"     a form that only goes to a page
//   data-dialog="/PATH"      opens that dialog
//   data-live[="/PATH"]      a dialog that is kept up to date, from its own path or that one
//   data-preview="/PATH"     posts the form as it changes, and shows the response in its [data-result]
//   data-set, data-more, data-keep
//                            query parameters for this part from now on: on a click, once in view, or at once
//   data-prefer              query parameters for every page and dialog in this browser
//   data-search[="T00:00"]   a field that sets its part's parameter of its name, or `find`; a date at that local time
//   data-jump="first|latest" goes to that end of a conversation
//   data-stale-in            milliseconds after which the page is out of date
//   data-preserve            filled by a script, and so left alone by a refresh
import { navigate, submit } from "./actions.js";
import { guarded } from "./click-guard.js";
import { closeDialog, openDialog } from "./dialogs.js";
import { all, byId, dialog, nav, page, toast } from "./dom.js";
import { saveText, setAttachment } from "./draft.js";
import { subscribe } from "./events.js";
import { bodyOf } from "./forms.js";
import { KEY_ITEM, messageOf, PREFERENCES_ITEM, request, SIGN_IN_PATH } from "./http.js";
import { updatePreview } from "./preview.js";
import { changePage, jumpTo, refresh, route, setParameters } from "./render.js";

/** @param {HTMLElement} control */
async function onClick(control) {
  const { dataset } = control;
  if (control.closest(".menu") || (nav.contains(control) && !dataset.more)) {
    guarded(() => /** @type {HTMLElement} */ (control.closest("[popover]")).togglePopover(false));
  }
  if (dataset.dialog) await openDialog(dataset.dialog);
  else if (dataset.api && !control.matches("form button:not([type=button])")) await submit(control);
  else if (dataset.jump) await jumpTo(dataset.jump);
  else if (dataset.set ?? dataset.more) {
    setParameters(control, dataset.set ?? dataset.more);
    await refresh();
  } else if (dataset.prefer) {
    localStorage.setItem(PREFERENCES_ITEM, dataset.prefer);
    await refresh();
  } else if ("close" in dataset) closeDialog();
  else if (dataset.detach) guarded(() => setAttachment(dataset.detach ?? ""));
  else if (dataset.attach) {
    closeDialog();
    guarded(() => setAttachment(dataset.attach ?? "", control.querySelector("bdi")?.textContent ?? ""));
  } else if ("copy" in dataset && control.previousElementSibling) {
    getSelection()?.selectAllChildren(control.previousElementSibling);
    await navigator.clipboard.writeText(control.previousElementSibling.textContent ?? "");
    toast("Copied");
  } else if (control.id === "skip") page.focus();
}

document.addEventListener("click", ({ target }) => {
  const control = target instanceof Element ? target.closest("button, a") : null;
  if (control instanceof HTMLElement) onClick(control).catch((error) => toast(messageOf(error), true));
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.dataset.api) submit(form, event.submitter);
  else if (form.dataset.go) navigate(form.dataset.go, bodyOf(form));
  else if (form === byId("sign-in")) signIn(bodyOf(form).link.split("code=").pop());
});

document.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLTextAreaElement && target.closest(".composer")) return saveText(target);
  const { form, dataset, name, value } = /** @type {HTMLInputElement} */ (target);
  if ("search" in dataset) {
    const wanted = dataset.search && value ? (new Date(value + dataset.search).toJSON() ?? "") : value;
    const query = new URLSearchParams({ [name || "find"]: wanted, rows: "" });
    setParameters(/** @type {HTMLElement} */ (target), String(query));
    refresh();
  } else if ("filter" in dataset) {
    for (const choice of all(dialog, ".projects .choice")) {
      const matches = choice.textContent?.toLowerCase().includes(value.trim().toLowerCase());
      choice.hidden = !matches && !choice.querySelector(":checked");
    }
  } else if (form) {
    // A field shows its default value only until the user types in it.
    const slug = (value.toLowerCase().match(/[a-z0-9]+/g) ?? []).join("-").slice(0, 40);
    if ("suggestsId" in dataset) form.querySelector("[name=id]")?.setAttribute("value", slug);
    updatePreview(form);
  }
});

document.addEventListener("keydown", (event) => {
  const field = /** @type {HTMLTextAreaElement} */ (event.target);
  // A phone's keyboard has no Shift+Enter, so there Enter stays a new line.
  const sends = event.ctrlKey || event.metaKey || (!event.shiftKey && matchMedia("(hover: hover)").matches);
  if (event.key === "Enter" && sends && !event.isComposing && field.matches(".composer textarea")) {
    event.preventDefault();
    field.form?.requestSubmit();
  }
});

/**
 * The request carries the key that this browser already has, if any, which the server then ends.
 * @param {string} code
 */
async function signIn(code) {
  try {
    const response = await request("POST", SIGN_IN_PATH, { body: { code } });
    localStorage.setItem(KEY_ITEM, (await response.json()).key);
  } catch (error) {
    byId("sign-in").querySelector("[role=alert]")?.replaceChildren(messageOf(error));
  }
  start();
}

function start() {
  const signedIn = localStorage.getItem(KEY_ITEM) !== null;
  [byId("app").hidden, byId("welcome").hidden] = [!signedIn, signedIn];
  if (signedIn) subscribe();
}

function onNavigate() {
  const [path, code] = route().split("?code=");
  if (code) history.replaceState(null, "", `#${path}`);
  changePage();
  closeDialog();
  if (code) signIn(code);
  else if (byId("app").hidden) start();
  else refresh();
}

addEventListener("popstate", onNavigate);
addEventListener("storage", start);
document.addEventListener("visibilitychange", start);
onNavigate();
