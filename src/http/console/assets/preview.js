// Shows, as a form changes, what submitting it would mean.
import { guarded } from "./click-guard.js";
import { all, sleep } from "./dom.js";
import { bodyOf, withLabels } from "./forms.js";
import { messageOf, parseHtml, request } from "./http.js";
import { morph } from "./morph.js";

const DEBOUNCE_MS = 60;

/** @type {WeakMap<HTMLFormElement, number>} How many previews each form has asked for. Only the last is shown. */
const turns = new WeakMap();

/** @param {HTMLFormElement | null} form */
export async function updatePreview(form) {
  const result = form?.querySelector("[data-result]");
  if (!form || !result) return;
  const turn = (turns.get(form) ?? 0) + 1;
  turns.set(form, turn);
  result.ariaBusy = "true";
  await sleep(DEBOUNCE_MS);
  if (turn !== turns.get(form)) return;
  const content = await request("POST", `/console${form.dataset.preview}`, { body: bodyOf(form) })
    .then(parseHtml)
    .catch((error) => {
      const [wrapper, textContent] = [new DocumentFragment(), messageOf(withLabels(error.message, form))];
      wrapper.append(Object.assign(document.createElement("p"), { className: "note warn", textContent }));
      return wrapper;
    });
  if (turn !== turns.get(form)) return;
  guarded(() => {
    const shown = all(result, ".remaining");
    morph(result, content);
    const conversation = form.closest(".following [data-follow]");
    conversation?.scrollTo(0, conversation.scrollHeight);
    const warning = all(result, ".remaining").find((it) => !shown.includes(it));
    warning?.scrollIntoView({ block: "nearest" });
  });
  result.ariaBusy = null;
}
