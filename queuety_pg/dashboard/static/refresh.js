// Keeps the page up to date, and says so whenever it is not.

import { showIfSteady } from "./aim.js";
import { keepingFocus } from "./focus.js";
import { morph } from "./morph.js";
import { carryToNextPage, clearSuccess, noticeIn, timeOfDay } from "./notices.js";

const INTERVAL = 5000;
const SLOW = 4000;
const TIMEOUT = 20000;
const CHOICE = "queuety-live";
const main = document.querySelector("main");
const toggle = document.getElementById("refresh");
const stale = document.getElementById("stale");
const held = document.getElementById("held");
// Such a page has none of the real one's filters or scripts, so it is reloaded, not refreshed.
const isOutagePage = main.dataset.status === "503";

let updatedAt = new Date();
let timer;
let request = new AbortController();

const isOn = () => toggle.ariaPressed === "true";
export const refreshes = (page = document) => page.querySelector("main").dataset.refreshes === "true";
const isBeingCopied = () => !getSelection().isCollapsed && main.contains(getSelection().anchorNode);

export async function fetchPage(address, options) {
  // Without any user name and password in the page's address, which fetch() refuses.
  const response = await fetch(new URL(address, location.origin), options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return { response, page };
}

// What is wrong, if it is an error page, or not one of ours at all but a proxy's or a login form.
export function problemOf({ response, page }) {
  if (page.querySelector("main[data-status]")) {
    return page.querySelector("[data-problem]")?.textContent;
  }
  return `the answer was not a page of the dashboard (HTTP ${response.status}); reload the page`;
}

function setState(state, reason) {
  document.body.dataset.state = state;
  const text = `Not updated since ${timeOfDay(updatedAt)}: ${reason}`;
  stale.hidden = state !== "stale" || isOutagePage;
  held.hidden = state !== "held";
  const note = state === "stale" ? stale : held;
  // A screen reader would read an alert out again.
  if (reason && note.textContent !== text) note.textContent = text;
}

function setFresh() {
  updatedAt = new Date();
  setState("fresh");
}

function refreshLater() {
  clearTimeout(timer);
  request.abort();
  toggle.hidden = !refreshes();
  if (refreshes()) timer = setTimeout(refresh, INTERVAL);
}

function receive(answer) {
  const problem = problemOf(answer);
  if (isOutagePage && answer.response.status < 500) {
    carryToNextPage(noticeIn(document));
    location.reload();
  } else if (problem) {
    setState("stale", problem);
  } else if (isBeingCopied()) {
    setState("held", "text is selected.");
  } else if (keepingFocus(() => showIfSteady(answer.page.querySelector("main")))) {
    clearSuccess();
    setFresh();
  } else {
    setState("held", "newer data would move what you are pointing at.");
  }
}

async function ask() {
  const { signal } = (request = new AbortController());
  const slow = setTimeout(() => setState("stale", "no answer has come."), SLOW);
  try {
    const options = {
      headers: { "Queuety-Refresh": "1" },
      signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT)]),
    };
    receive(await fetchPage(location.pathname + location.search, options));
  } catch (error) {
    if (error.name === "TypeError") setState("stale", "the dashboard cannot be reached.");
    else if (!["AbortError", "TimeoutError"].includes(error.name)) throw error;
  } finally {
    clearTimeout(slow);
    if (!signal.aborted) refreshLater();
  }
}

function refresh() {
  refreshLater(); // which drops a request that is under way
  if (!refreshes() || document.hidden) return;
  if (isOn() || isOutagePage) {
    clearTimeout(timer);
    ask();
  } else if (document.body.dataset.state !== "stale") {
    setState("held", "Live is off.");
  }
}

// The page that came back from an action. A refresh that is under way may be older, and is dropped.
export function showAnswer(answer) {
  if (problemOf(answer)) {
    setState("stale", problemOf(answer));
  } else {
    keepingFocus(() => morph(main, answer.page.querySelector("main")), { isOwnAction: true });
    document.title = answer.page.title;
    setFresh();
  }
  refreshLater();
}

const recallChoice = () => (toggle.ariaPressed = localStorage.getItem(CHOICE) ?? "true");

toggle.addEventListener("click", () => {
  localStorage.setItem(CHOICE, !isOn());
  recallChoice();
  refresh();
});
document.addEventListener("visibilitychange", refresh);
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  recallChoice();
  refresh();
});

recallChoice();
refreshLater();
