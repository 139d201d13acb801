// Keeps #live up to date. It changes only the nodes that differ, so that the focus, scroll
// positions, opened tracebacks and typed text stay as the reader left them.

const INTERVAL = 5000;
const live = document.getElementById("live");
const stale = document.getElementById("stale");
const toggle = document.getElementById("refresh");
let updatedAt = new Date();

// Such a part stays whole, or the text could end up in another signal's form.
const hasTyping = (node) =>
  node.matches?.("[data-keeps-typing]") &&
  [...node.querySelectorAll("textarea")].some((field) => field.value);

function update(old, fresh) {
  if (old.isEqualNode(fresh) || hasTyping(old)) return;
  if (old.nodeType !== Node.ELEMENT_NODE || old.nodeName !== fresh.nodeName || old.id !== fresh.id) {
    old.replaceWith(fresh);
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  olds.forEach((child, n) => (freshes[n] ? update(child, freshes[n]) : child.remove()));
  old.append(...freshes.slice(olds.length));
}

// Rows move. The focus follows its link or button, or Enter would act on another job.
function updateKeepingFocus(fresh) {
  const targetOf = (control) => control.href ?? control.form?.action;
  const focused = document.activeElement;
  const target = live.contains(focused) && targetOf(focused);
  update(live, fresh);
  if (!target || (focused.isConnected && targetOf(focused) === target)) return;
  focused.blur();
  const controls = [...live.querySelectorAll("a, button")];
  controls.find((control) => targetOf(control) === target)?.focus({ preventScroll: true });
}

async function refresh() {
  try {
    // Without any user name and password in the address, which fetch() refuses.
    const address = location.origin + location.pathname + location.search;
    const response = await fetch(address, { signal: AbortSignal.timeout(20000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById("live");
    if (!response.ok || !fresh) {
      throw new Error(page.getElementById("problem")?.textContent ?? "reload the page");
    }
    updateKeepingFocus(fresh);
    updatedAt = new Date();
    stale.hidden = true;
  } catch (error) {
    const text = `Not updated since ${updatedAt.toLocaleTimeString()}: ${error.message}`;
    if (stale.textContent !== text) stale.textContent = text;
    stale.hidden = false;
  }
}

const isOn = () => toggle.getAttribute("aria-pressed") === "true";
const isBeingCopied = () =>
  !getSelection().isCollapsed && live.contains(getSelection().anchorNode);

async function keepRefreshing() {
  if (isOn() && !document.hidden && !isBeingCopied()) await refresh();
  setTimeout(keepRefreshing, INTERVAL);
}

// Of error pages, only that of an outage will ever say anything else.
if (live.dataset.refreshes === "true") {
  toggle.hidden = false;
  toggle.addEventListener("click", () => {
    toggle.setAttribute("aria-pressed", !isOn());
    if (isOn()) refresh();
  });
  setTimeout(keepRefreshing, INTERVAL);
}
