// How an action went. A notice floats above the page, so that it moves nothing.

import { disableButtonsBriefly, pressedAt } from "./aim.js";

const LIFETIME = 8000;
const ERROR_LIFETIME = 30000;
const CLEARANCE = 70; // pixels between it and the top of the button that was pressed
const CARRIED = "queuety-notice";
const box = document.getElementById("notices");
let timer;

// As the pages give their times.
export const timeOfDay = (date) => `${date.toISOString().slice(11, 19)} UTC`;

export function noticeIn(page) {
  const notice = page.getElementById("notice");
  return notice && { text: notice.textContent, isError: notice.getAttribute("role") === "alert" };
}

export function clearNotice() {
  clearTimeout(timer);
  box.replaceChildren();
  box.classList.remove("on-top");
}

export function showNotice({ text, isError }) {
  clearNotice();
  box.append(document.getElementById(isError ? "error-notice" : "plain-notice").content.cloneNode(true));
  box.querySelector("#notice").textContent = text;
  box.querySelector("time").textContent = timeOfDay(new Date());
  box.classList.toggle("on-top", pressedAt + CLEARANCE > box.getBoundingClientRect().top);
  timer = setTimeout(clearNotice, isError ? ERROR_LIFETIME : LIFETIME);
}

// Newer data may contradict a success. An error stays, with its time, until it can have been read.
export function clearSuccess() {
  if (noticeIn(document)?.isError === false) clearNotice();
}

export function carryToNextPage(notice) {
  sessionStorage.setItem(CARRIED, JSON.stringify(notice));
}

const arrived = noticeIn(document) ?? JSON.parse(sessionStorage.getItem(CARRIED));
sessionStorage.removeItem(CARRIED);
if (arrived) {
  showNotice(arrived);
  disableButtonsBriefly();
}

box.addEventListener("click", (event) => event.target.closest("button") && clearNotice());
addEventListener("pagehide", clearNotice); // or Back would show it again
