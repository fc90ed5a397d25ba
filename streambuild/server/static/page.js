// What every page does: load panels, follow the files, send forms, and take keyboard shortcuts.
import { morphChildren } from "./morph.js";

const OFFLINE = "No answer from the StreamBuild server. Is it still running?";
const app = document.getElementById("app");
// Panel to its request in flight, or to the timer for its next one.
const pending = new WeakMap();

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

// Loads the panels that are new or have a new address; with `reload`, all. Nested ones are left to their parent.
function loadPanelsIn(root, { reload }) {
  for (const panel of root.querySelectorAll("[data-panel]")) {
    const outer = panel.parentElement.closest("[data-panel]");
    if (outer && outer !== root) continue;
    if (reload || pending.get(panel)?.url !== panel.dataset.panel) loadPanel(panel, reload);
  }
  document.dispatchEvent(new Event("updated"));
}

function isSelectingIn(element) {
  const selection = getSelection();
  return !selection.isCollapsed && element.contains(selection.anchorNode);
}

// A browser keeps six connections to a server. Slow panels must leave some for pages and for live reload.
const waiting = [];
let freeTurns = 4;
async function fetchInTurn(url, signal) {
  if (freeTurns) freeTurns -= 1;
  else await new Promise((resolve) => waiting.push(resolve));
  try {
    const response = await fetch(url, { signal });
    return { status: response.status, html: await response.text() };
  } finally {
    if (waiting.length) waiting.shift()();
    else freeTurns += 1;
  }
}

function isOnScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return !document.hidden && bottom >= 0 && top <= innerHeight;
}

// With `reload`, the panels inside it are read anew too.
async function loadPanel(panel, reload = false) {
  const earlier = pending.get(panel);
  earlier?.request.abort();
  clearTimeout(earlier?.timer);
  const state = { url: panel.dataset.panel, request: new AbortController() };
  pending.set(panel, state);
  if (reload) panel.setAttribute("aria-busy", "true");
  let isOffline = true;
  try {
    const { status, html } = await fetchInTurn(state.url, state.request.signal);
    morphChildren(panel, parse(html));
    isOffline = status === 503;
    panel.removeAttribute("aria-busy");
    loadPanelsIn(panel, { reload });
  } catch {
    if (state.request.signal.aborted) return;
  }
  // A panel that could not reach its server tries again, and one that has no more to say stops.
  const seconds = isOffline ? 3 : panel.querySelector("[data-final]") ? 0 : Number(panel.dataset.every ?? 0);
  const whenDue = () => {
    if (!panel.isConnected) return;
    if (!isOnScreen(panel) || isSelectingIn(panel)) state.timer = setTimeout(whenDue, 500);
    else loadPanel(panel);
  };
  if (seconds) state.timer = setTimeout(whenDue, seconds * 1000);
}

let refreshing;
async function refresh() {
  refreshing?.abort();
  refreshing = new AbortController();
  const response = await fetch(location.href, { signal: refreshing.signal });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const freshApp = fresh.getElementById("app");
  document.title = fresh.title;
  Object.assign(app.dataset, freshApp.dataset);
  morphChildren(app, freshApp);
  loadPanelsIn(app, { reload: true });
}

async function followFiles() {
  const banner = document.getElementById("disconnected");
  try {
    if (!document.hidden) {
      const revision = await (await fetch("/revision")).text();
      if (revision !== app.dataset.revision) await refresh();
      banner.hidden = true;
    }
  } catch (error) {
    banner.hidden = error.name === "AbortError";
  }
  setTimeout(followFiles, banner.hidden ? Number(app.dataset.poll) : 1000);
}

function toast(content) {
  const note = document.createElement("div");
  note.append(content);
  note.addEventListener("click", () => note.remove());
  document.getElementById("toasts").replaceChildren(note);
  setTimeout(() => note.remove(), note.querySelector(".problem") ? 15000 : 5000);
}

function plainProblem(text) {
  return Object.assign(document.createElement("div"), { className: "problem", textContent: text });
}

// A form's answer goes to the element that `data-answer` names, else to a toast.
async function send(form) {
  if (form.hasAttribute("aria-busy")) return;
  const answer = document.getElementById(form.dataset.answer);
  answer?.replaceChildren();
  form.setAttribute("aria-busy", "true");
  let content;
  try {
    const response = await fetch(form.getAttribute("action"), {
      method: "POST",
      headers: { "X-StreamBuild-Token": app.dataset.token },
      body: new URLSearchParams(new FormData(form)),
    });
    if (response.headers.has("Location")) return location.assign(response.headers.get("Location"));
    const text = await response.text();
    const isHtml = response.headers.get("Content-Type")?.startsWith("text/html");
    content = text && (isHtml ? parse(text) : plainProblem(text));
    if (response.ok || response.status === 409) await refresh().catch(() => {});
  } catch {
    content = plainProblem(OFFLINE);
  }
  form.removeAttribute("aria-busy");
  if (content && answer?.isConnected) {
    answer.replaceChildren(content);
    answer.scrollIntoView({ block: "nearest" });
  } else if (content) toast(content);
}

// Filters live in the address, so that a view can be bookmarked and Back works.
function applyFilters(form, { remember }) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value)).toString();
  const address = location.pathname + (query && `?${query}`);
  const isNew = address !== location.pathname + location.search;
  history[remember && isNew ? "pushState" : "replaceState"](null, "", address);
  for (const answer of document.querySelectorAll("[data-keep]")) answer.replaceChildren();
  refresh().catch(() => {});
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.getAttribute("method") === "post") send(event.target);
  else applyFilters(event.target, { remember: true });
});

let typing;
document.addEventListener("input", ({ target }) => {
  if (!target.matches("[data-instant]")) return;
  clearTimeout(typing);
  const isTyped = target.type === "search";
  typing = setTimeout(() => applyFilters(target.form, { remember: !isTyped }), isTyped ? 120 : 0);
});

// A plan follows its fields as each is left. While one is being typed in, plans.js disables the button.
document.addEventListener("change", ({ target }) => {
  if (target.form?.matches("[data-plans]")) applyFilters(target.form, { remember: true });
});

let shownAddress = location.pathname + location.search;
document.addEventListener("updated", () => (shownAddress = location.pathname + location.search));
addEventListener("popstate", () => shownAddress !== location.pathname + location.search && location.reload());
addEventListener("pageshow", (event) => event.persisted && location.reload());

document.addEventListener("click", async ({ target }) => {
  const copy = target.closest("[data-copy]");
  if (copy) {
    const copied = await navigator.clipboard.writeText(copy.dataset.copy).then(() => true, () => false);
    toast(copied ? "Copied." : plainProblem("The browser did not allow copying."));
  }
  if (target.closest("[data-reload]")) loadPanel(target.closest("[data-panel]"), true);
  if (target.closest("#theme")) {
    const root = document.documentElement;
    const current = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
    root.dataset.theme = localStorage.theme = current === "dark" ? "light" : "dark";
  }
  if (target.closest("#show-keys")) document.getElementById("keys").showModal();
  if (target.closest("#close-keys")) document.getElementById("keys").close();
});

// What is live changes when a run ends, wherever it was started, and when the warehouse comes back.
let activity;
document.addEventListener("updated", () => {
  const earlier = activity;
  activity = app.querySelector("[data-activity]")?.dataset.activity ?? activity;
  if (earlier !== undefined && earlier !== activity && activity !== "offline") loadPanelsIn(app, { reload: true });
});

let previousKey;
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input:not([type=checkbox]), select")) return;
  const link = previousKey === "g" && [...app.querySelectorAll("[data-key]")].find((a) => a.dataset.key === event.key);
  previousKey = event.key;
  if (link) link.click();
  else if (event.key === "?") document.getElementById("keys").showModal();
  else if (event.key === "/") {
    event.preventDefault();
    const search = app.querySelector("[data-search]");
    if (search) search.select();
    else location.assign("/models#search");
  }
});

loadPanelsIn(app, { reload: true });
followFiles();
