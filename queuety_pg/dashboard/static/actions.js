// Sends an action's form without leaving the page. So the reader keeps their place and what they
// have typed, and no failure can strand the browser at an address that only takes a POST.

import { disableButtons, disableButtonsBriefly } from "./aim.js";
import { hasTyping } from "./morph.js";
import { carryToNextPage, clearNotice, noticeIn, showNotice } from "./notices.js";
import { fetchPage, problemOf, refreshes, showAnswer } from "./refresh.js";

const SLOW = 4000;
const TIMEOUT = 120000;
const SCROLLED = "queuety-scrolled";
let isSending = false;

// The same for two addresses that differ only in how they spell their query.
function nameOf({ pathname, search }) {
  const query = new URLSearchParams([...new URLSearchParams(search)].filter(([, value]) => value));
  query.sort();
  return `${pathname}?${query}`;
}

// An action that has a page of its own, such as a question, leads back to where the reader was.
const scrolled = () => JSON.parse(sessionStorage.getItem(SCROLLED)) ?? [];
addEventListener("pagehide", () => {
  const recent = [[nameOf(location), scrollY], ...scrolled()].slice(0, 10);
  sessionStorage.setItem(SCROLLED, JSON.stringify(recent));
});
if (noticeIn(document)) scrollTo(0, scrolled().find(([name]) => name === nameOf(location))?.[1] ?? 0);

function showOutcome(form, answer) {
  const notice = noticeIn(answer.page);
  const address = new URL(answer.response.url);
  if (!notice && problemOf(answer)) {
    showNotice({ text: `That failed: ${problemOf(answer)}`, isError: true });
    return;
  }
  if (notice?.isError && (problemOf(answer) || hasTyping(form))) {
    showNotice(notice); // and stays here, so that it can be tried again
    return;
  }
  form.reset();
  // A page that does not refresh may have a script of its own, which has to run again.
  const needsLoading = nameOf(address) !== nameOf(location) || !refreshes(answer.page);
  if (answer.response.redirected && needsLoading) {
    carryToNextPage(notice);
    location.assign(address);
    return;
  }
  showAnswer(answer);
  if (notice) showNotice(notice);
}

async function send(form, button) {
  const address = button?.getAttribute("formaction") ?? form.getAttribute("action");
  const body = new URLSearchParams(new FormData(form, button));
  const waiting = { text: "Still waiting for an answer…", isError: false };
  const slow = setInterval(() => showNotice(waiting), SLOW);
  const options = { method: "POST", body, signal: AbortSignal.timeout(TIMEOUT) };
  const answer = await fetchPage(address, options).catch(() => null);
  clearInterval(slow);
  clearNotice();
  if (answer) showOutcome(form, answer);
  else showNotice({ text: "No answer came, so that may or may not have been done.", isError: true });
}

addEventListener("submit", async (event) => {
  if (event.defaultPrevented || event.target.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (isSending) return;
  isSending = true;
  clearNotice();
  disableButtons();
  try {
    await send(event.target, event.submitter);
  } finally {
    isSending = false;
    disableButtonsBriefly();
  }
});
