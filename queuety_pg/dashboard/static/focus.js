// Keeps the keyboard's place when a change of the page removes the element that has the focus.

const main = document.querySelector("main");
const ROW = "tr, li, .group";
const OPPOSITES = { pause: "resume", resume: "pause" };

const addressOf = (button) => button.form?.getAttribute("action");

// Pause and Resume are one switch to the reader. No other button inherits the focus: a second
// press must not cancel the job that the first has retried.
function otherSideOf(button) {
  const address = addressOf(button)?.replace(/(?<=\/)(pause|resume)(?=\?)/, (verb) => OPPOSITES[verb]);
  if (address === addressOf(button)) return null;
  return [...main.querySelectorAll("button")].find((each) => addressOf(each) === address);
}

function chainFrom(element, link) {
  const chain = [];
  for (let next = element?.[link]; next; next = next[link]) chain.push(next);
  return chain;
}

// Nearest first. None of them does anything when a key is pressed, and Tab goes on from there.
function placesAround(element) {
  const row = element.closest(ROW);
  const rows = [row, ...chainFrom(row, "nextElementSibling"), ...chainFrom(row, "previousElementSibling")];
  const boxes = chainFrom(element, "parentElement").filter((box) => box.matches(".card, .heading, main"));
  return [...rows.filter((each) => each?.matches(ROW)), ...boxes];
}

// Returns what `change` does.
export function keepingFocus(change, { isOwnAction = false } = {}) {
  const focused = document.activeElement;
  const places = main.contains(focused) ? placesAround(focused) : [];
  const result = change();
  if (places.length && document.activeElement === document.body) {
    const heir = (isOwnAction && otherSideOf(focused)) || places.find((place) => place.isConnected);
    if (heir.tabIndex < 0) heir.tabIndex = -1; // which lets a script focus it
    heir.focus({ preventScroll: true });
  }
  return result;
}
