// Keeps a page of `kvctl web` up to date. It fetches the same page again and replaces only the
// elements that differ, so that the reader's scroll position and selected text are not lost.
"use strict";

const PAUSE_MS = 2000;
const PATIENCE_MS = 10000;

// Shows an error at the top of the page, and dims the outdated figures below it.
function showTrouble(text) {
  let line = document.getElementById("trouble");
  if (!line) {
    line = Object.assign(document.createElement("p"), { id: "trouble", className: "verdict FAIL" });
    line.setAttribute("role", "alert");
    document.body.prepend(line);
  }
  if (line.textContent !== text) line.textContent = text;
}

function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!shown.hasChildNodes() || !shown.cloneNode().isEqualNode(fresh.cloneNode())) {
    shown.replaceWith(fresh);
    return;
  }
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  after.forEach((node, i) => (i < before.length ? patch(before[i], node) : shown.append(node)));
  before.slice(after.length).forEach((node) => node.remove());
}

async function refresh() {
  const late = setTimeout(showTrouble, PATIENCE_MS, "The coordinator has not answered yet.");
  try {
    const response = await fetch(location.href);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    const trouble = fresh.getElementById("trouble");
    if (trouble) return showTrouble(trouble.textContent);
    document.getElementById("trouble")?.remove();
    document.title = fresh.title;
    patch(document.body, fresh.body);
  } catch {
    showTrouble("kvctl web is unreachable. This page will reconnect.");
  } finally {
    clearTimeout(late);
  }
}

// Refreshes the page in a loop. It pauses longer after a slow refresh, and skips a hidden tab.
async function keepFresh() {
  const start = performance.now();
  if (!document.hidden) await refresh();
  const took = Math.min(performance.now() - start, PATIENCE_MS / 2);
  setTimeout(keepFresh, Math.max(PAUSE_MS, 3 * took));
}

setTimeout(keepFresh, PAUSE_MS);
