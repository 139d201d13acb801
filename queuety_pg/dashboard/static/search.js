// Follows a search's link to its next piece until the page is full or no job is left. Older jobs are
// added below those already shown, so no row moves.

import { fetchPage, problemOf } from "./refresh.js";

const TIMEOUT = 20000;
const byId = (id) => document.getElementById(id);

function show(page) {
  const rows = document.querySelector("#results tbody");
  if (rows) {
    rows.append(...[...page.querySelectorAll("#results tbody tr")].filter((row) => !byId(row.id)));
  } else {
    byId("results").replaceWith(page.getElementById("results"));
  }
  // Once it is certain that nothing matches, the actions on all that match are disabled.
  if (page.querySelector("#bulk [aria-disabled]")) byId("bulk").replaceWith(page.getElementById("bulk"));
  byId("searched").replaceWith(page.getElementById("searched"));
}

async function readPage(link) {
  const answer = await fetchPage(link.pathname + link.search, { signal: AbortSignal.timeout(TIMEOUT) });
  if (problemOf(answer)) throw new Error(problemOf(answer));
  return answer.page;
}

try {
  for (let link; (link = byId("search-on")); ) {
    link.hidden = true;
    show(await readPage(link));
  }
} catch (error) {
  byId("search-on").hidden = false;
  byId("search-stopped").textContent = `The search has stopped: ${error.message}`;
  byId("search-stopped").hidden = false;
}
