// A filter form shows the filter of the results below it, or else says that it does not.

import { hasTyping } from "./morph.js";

const filters = () => document.querySelectorAll("form[role=search]");

function markUnapplied() {
  for (const form of filters()) {
    const note = form.querySelector(".unapplied");
    if (!hasTyping(form)) note?.remove();
    else if (!note) form.append(document.getElementById("unapplied").content.cloneNode(true));
  }
}

addEventListener("input", markUnapplied);
addEventListener("reset", (event) => event.target.querySelector(".unapplied")?.remove());

// After Back, browsers put back what was typed last, which is the filter of the page after this one.
for (const form of filters()) form.autocomplete = "off";
addEventListener("pageshow", (event) => event.persisted && filters().forEach((form) => form.reset()));
