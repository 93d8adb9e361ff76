// Fetches the page, the sidebar and the dialog, and keeps the reader's place while they change.
import { guarded } from "./click-guard.js";
import { refreshDialog } from "./dialogs.js";
import { all, byId, dialog, nav, page, sleep } from "./dom.js";
import { restoreDraft } from "./draft.js";
import { fetchFragment, messageOf, Refusal } from "./http.js";
import { morph } from "./morph.js";
import { historyEntry, returnTo, savedPlace, savePlace } from "./place.js";
import { updatePreview } from "./preview.js";

/** Anything later is caught by the refresh that follows each heartbeat. */
const MAX_EXPIRY_TIMER_MS = 60_000;

export const route = () => location.hash.slice(1) || "/";

/** Query parameters that each part is fetched with, such as how many rows it shows. */
const parameters = { page: new URLSearchParams(), nav: new URLSearchParams() };

/** The entry of the history that the page shows, and the one that it is to show. */
let [renderedEntry, wantedEntry] = ["", ""];
let expiryTimer = 0;
/** Whether a conversation is scrolled to its end, and so follows new messages. */
let following = true;
/** @type {string | undefined} The end of the conversation, `first` or `latest`, that the next render scrolls to. */
let pendingJump;

/**
 * An empty value removes its parameter.
 * @param {HTMLElement} element
 * @param {string} [query]
 */
export function setParameters(element, query) {
  const part = nav.contains(element) ? parameters.nav : parameters.page;
  new URLSearchParams(query).forEach((value, name) => (value ? part.set(name, value) : part.delete(name)));
}

function leavePage() {
  if (renderedEntry && renderedEntry === wantedEntry) savePlace(renderedEntry, parameters.page);
}

/** Has the next refresh show the page in the address bar, as the reader left it if they have been there. */
export function changePage() {
  leavePage();
  wantedEntry = historyEntry();
  parameters.page = new URLSearchParams(savedPlace(wantedEntry)?.parameters);
}

function updateFollowing() {
  const scroll = page.querySelector("[data-follow]");
  following = scroll !== null && scroll.scrollHeight - scroll.scrollTop - scroll.clientHeight < 40;
  page.classList.toggle("following", following);
}

/** @param {string} detail */
function errorPage(detail) {
  const content = document.importNode(/** @type {HTMLTemplateElement} */ (byId("failure")).content, true);
  content.querySelector("[data-detail]")?.append(detail);
  return content;
}

/**
 * @param {DocumentFragment} content
 * @param {string} [jump]
 */
function morphPage(content, jump) {
  const top = document.getElementById("scroll")?.getBoundingClientRect().top ?? 0;
  const anchor = all(page, ".item").find((item) => item.getBoundingClientRect().bottom > top);
  const anchorTop = anchor?.getBoundingClientRect().top ?? 0;
  updateFollowing();
  morph(page, content);
  restoreDraft();

  const scroll = byId("scroll");
  if (jump === "first") scroll.scrollTop = 0;
  else if ((jump || following) && "follow" in scroll.dataset) scroll.scrollTop = scroll.scrollHeight;
  else if (anchor?.isConnected) scroll.scrollTop += anchor.getBoundingClientRect().top - anchorTop;
}

async function renderPage() {
  const [path, entry, jump] = [route(), wantedEntry, pendingJump];
  const navigated = entry !== renderedEntry;
  if (jump === "first") parameters.page.set("from", "0");
  if (jump === "latest") parameters.page.delete("from");
  const query = new URLSearchParams(parameters.page);
  if (following && !navigated && !jump) query.set("follow", "true");
  const sentParameters = String(parameters.page);
  const content = await fetchFragment(path, query).catch((error) => {
    if (error instanceof Refusal || navigated) return errorPage(messageOf(error));
    throw error;
  });
  // Whatever changed these has asked for another refresh.
  if (entry !== wantedEntry || jump !== pendingJump || sentParameters !== String(parameters.page)) return;

  guarded(() => {
    if (navigated) page.replaceChildren();
    morphPage(content, navigated ? "latest" : jump);
    const place = navigated && savedPlace(entry);
    if (place) returnTo(place);
    updateFollowing();
  });
  if (navigated && renderedEntry && !dialog.open) page.focus();
  [renderedEntry, pendingJump] = [entry, undefined];
  page.querySelectorAll("form").forEach(updatePreview);
  for (const element of all(page, "[data-keep]")) setParameters(element, element.dataset.keep);

  const expiry = Math.min(...all(page, "[data-stale-in]").map((element) => Number(element.dataset.staleIn)));
  clearTimeout(expiryTimer);
  if (expiry < MAX_EXPIRY_TIMER_MS) expiryTimer = setTimeout(refresh, expiry);
}

async function renderNav() {
  parameters.nav.set("at", route().split("?")[0]);
  const [sidebar, banners] = (await fetchFragment("/nav", parameters.nav)).children;
  guarded(() => {
    updateFollowing();
    morph(nav, sidebar);
    morph(byId("banners"), banners);
    keepFollowing();
  });
}

function keepFollowing() {
  const scroll = page.querySelector("[data-follow]");
  if (scroll && following) scroll.scrollTop = scroll.scrollHeight;
}

const loadMoreObserver = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (isIntersecting && target instanceof HTMLElement) target.click();
});

let streamConnected = true;

/** @param {boolean} connected */
export function setConnected(connected) {
  streamConnected = connected;
  if (!connected) guarded(() => (byId("offline").hidden = false));
}

async function renderAll() {
  // The sidebar comes first, since its banners take room from the page.
  const results = await Promise.allSettled([renderNav().then(renderPage), refreshDialog().catch(() => undefined)]);
  const failed = results.some(({ status }) => status === "rejected");
  const online = streamConnected && !failed;
  if (byId("offline").hidden !== online) guarded(() => (byId("offline").hidden = online));
  const waiting = nav.querySelector("[data-waiting]")?.textContent;
  document.title = `${waiting ? `(${waiting}) ` : ""}${page.querySelector("h1")?.textContent ?? "Offline"} · hallpass`;
  loadMoreObserver.disconnect();
  if (!failed) for (const more of all(document, "[data-more]")) loadMoreObserver.observe(more);
}

/** @type {Promise<void>} The render in progress, with the pause after it. */
let running = Promise.resolve();
/** @type {Promise<void> | undefined} The render that has yet to start. */
let queued;

/**
 * Resolves once the page shows the state as of this call. Renders run one at a time, and for no more than half of the
 * time, however fast things change.
 */
export function refresh() {
  if (queued) return queued;
  let start = 0;
  const render = running.then(() => {
    [queued, start] = [undefined, performance.now()];
    return renderAll();
  });
  running = render.then(async () => {
    if (queued && wantedEntry === renderedEntry) await sleep(Math.min(performance.now() - start, 1000));
  });
  return (queued = render);
}

/** @param {string} end `first` or `latest` */
export function jumpTo(end) {
  pendingJump = end;
  return refresh();
}

addEventListener("pagehide", leavePage);
addEventListener("resize", keepFollowing);
page.addEventListener("scroll", updateFollowing, { capture: true });
