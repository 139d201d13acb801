// Makes a part of the page equal to a fresh copy of it. It changes only the nodes that differ, so
// that the focus, scrolled boxes, opened tracebacks and typed text stay as the reader left them.

const READERS_ATTRIBUTES = ["open", "aria-disabled", "tabindex"];

function isEdited(field) {
  if (field.options) {
    const options = [...field.options];
    return field.selectedIndex !== Math.max(0, options.findIndex((each) => each.defaultSelected));
  }
  if (["checkbox", "radio"].includes(field.type)) return field.checked !== field.defaultChecked;
  return field.value !== field.defaultValue;
}

export const hasTyping = (node) =>
  node instanceof Element && [...node.querySelectorAll("input, textarea, select")].some(isEdited);

// A node only ever becomes one with the same key. So a row stays its job's, and a form or a link
// never comes to lead somewhere else.
function keyOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const firstLink = node.matches("tr:not([id]), li:not([id])") && node.querySelector("a");
  if (firstLink) return node.nodeName + keyOf(firstLink);
  const names = ["id", "action", "formaction", "href", "name"].map((name) => node.getAttribute(name));
  return JSON.stringify([node.nodeName, ...names, names.some(Boolean) || node.classList[0]]);
}

function updateAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (READERS_ATTRIBUTES.includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

function updateChildren(parent, fresh) {
  const unmatched = Map.groupBy(parent.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((child) => [unmatched.get(keyOf(child))?.shift(), child]);
  const gone = new Set([...unmatched.values()].flat());
  for (const child of gone) if (!hasTyping(child)) child.remove();

  // The node with the focus stays put and the others move around it, since a move would blur it.
  let next = parent.firstChild;
  for (const [old, child] of pairs) {
    while (gone.has(next)) next = next.nextSibling;
    if (old === next || old?.contains(document.activeElement)) next = old.nextSibling;
    else parent.insertBefore(old ?? child, next);
    if (old) update(old, child);
  }
}

function update(old, fresh) {
  if (old.isEqualNode(fresh) || (old.nodeName === "FORM" && hasTyping(old))) return;
  if (!(old instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  updateAttributes(old, fresh);
  updateChildren(old, fresh);
  // A field that was once typed in no longer follows its default by itself.
  if (old.nodeName === "FORM") old.reset();
}

export function morph(old, fresh) {
  const scrolled = [...old.querySelectorAll("*")]
    .filter((box) => box.scrollTop || box.scrollLeft)
    .map((box) => [box, box.scrollLeft, box.scrollTop]);
  update(old, fresh);
  for (const [box, left, top] of scrolled) box.scrollTo(left, top);
}
