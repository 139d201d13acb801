// Makes sure that a press hits what the reader aimed at, on a page that changes by itself.

import { morph } from "./morph.js";

const REACTION_TIME = 700;
const BUTTONS = "form[method=post] button";
const main = document.querySelector("main");

let pointer = null;
let timer;
export let pressedAt = 0; // how far down the window the last button was

const buttons = () => [...main.querySelectorAll(BUTTONS)];
const topOf = (element) => element.getBoundingClientRect().top;
const isNear = (one, other) => Math.hypot(one.x - other.x, one.y - other.y) < 4;

for (const type of ["pointerover", "pointermove", "pointerdown"]) {
  addEventListener(type, (event) => (pointer = { x: event.clientX, y: event.clientY }));
}
// The mouse has left the window, or the finger the screen.
addEventListener("pointerout", (event) => event.relatedTarget || (pointer = null));

function pointedControl() {
  const element = pointer && document.elementFromPoint(pointer.x, pointer.y);
  return element?.closest("main :is(a, button, summary, input, select, textarea)");
}

// Browsers hold the top of the window still by themselves, but not what is read further down.
function whatIsBeingRead() {
  const isInView = (element) => element.getBoundingClientRect().bottom > 0 && topOf(element) < innerHeight;
  const opened = scrollY ? main.querySelectorAll("details[open]") : [];
  return [...main.querySelectorAll(":focus-visible"), ...opened].find(isInView);
}

export function disableButtons(chosen = buttons()) {
  clearTimeout(timer);
  for (const button of chosen) button.ariaDisabled = "true";
}

// A finger gives no warning, so a button that has just arrived waits until it can have been seen.
export function disableButtonsBriefly(chosen = buttons()) {
  disableButtons(chosen);
  timer = setTimeout(() => buttons().forEach((button) => (button.ariaDisabled = null)), REACTION_TIME);
}

function morphAround(anchor, fresh) {
  const top = anchor && topOf(anchor);
  morph(main, fresh);
  if (anchor?.isConnected) scrollBy(0, topOf(anchor) - top);
}

// Shows the fresh content, unless that would take a control from under the pointer. Only the
// browser's layout can tell, so the change is made, and undone before it is drawn.
export function showIfSteady(fresh) {
  const pointed = pointedControl();
  const places = new Map(buttons().map((button) => [button, button.getBoundingClientRect()]));
  if (pointed) {
    const [before, top, scrolled] = [main.cloneNode(true), topOf(pointed), scrollY];
    const hadFocus = pointed === document.activeElement;
    // From the top of the page, scrolling along would hide the very rows that are new.
    morphAround(scrolled ? pointed : null, fresh);
    if (pointedControl() !== pointed || Math.abs(topOf(pointed) - top) >= 1) {
      morph(main, before);
      scrollTo(scrollX, scrolled);
      if (hadFocus) pointedControl()?.focus({ preventScroll: true });
      return false;
    }
  } else {
    morphAround(whatIsBeingRead(), fresh);
  }
  const hasStayed = (button) =>
    places.has(button) && isNear(places.get(button), button.getBoundingClientRect());
  disableButtonsBriefly(buttons().filter((button) => !hasStayed(button)));
  return true;
}

function isMeant(button, click) {
  // The keyboard's aim is the focus, which never passes to another button by itself.
  if (click.detail === 0) return !(button.ariaDisabled && button === document.activeElement);
  return click.detail === 1 && !button.ariaDisabled;
}

addEventListener("click", (event) => {
  const button = event.target.closest(BUTTONS);
  if (!button) return;
  pressedAt = topOf(button);
  if (!isMeant(button, event)) event.preventDefault();
});
// Whoever tabs to a button has seen it.
addEventListener("focusin", ({ target }) => {
  if (target.matches("button:focus-visible")) target.ariaDisabled = null;
});
