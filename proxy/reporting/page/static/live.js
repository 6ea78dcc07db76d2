// Fetches the page again and changes only what differs, so the reader keeps their place.

const MIN_WAIT_MS = 2000;
const TIMEOUT_MS = 30000;
// A slow answer is followed by a long wait, so an open tab takes little of the gateway's time.
const WAIT_PER_MS_TAKEN = 20;

const status = document.getElementById("status");
const pause = document.getElementById("pause");
const signIn = document.getElementById("sign-in");
let paused = false;

function report(state, text) {
  status.className = state;
  if (status.textContent !== text) status.textContent = text;
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

function isHeld(node) {
  return node.contains(document.activeElement) || isSelected(node);
}

function copyAttributes(node, fresh) {
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
}

// Children are paired by ID, or else by their place among those of the same name.
function byKey(parent) {
  const counts = new Map();
  const keyed = new Map();
  for (const child of parent.childNodes) {
    const name = `${child.nodeName}#${child.id ?? ""}`;
    counts.set(name, (counts.get(name) ?? 0) + 1);
    keyed.set(`${counts.get(name)} ${name}`, child);
  }
  return keyed;
}

function morph(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (!isSelected(node)) node.data = fresh.data;
    return;
  }
  copyAttributes(node, fresh);
  const present = byKey(node);
  const wanted = byKey(fresh);
  for (const [key, child] of present) {
    if (!wanted.has(key)) child.remove();
  }
  let next = node.firstChild;
  for (const [key, freshChild] of wanted) {
    const child = present.get(key) ?? freshChild;
    if (child !== freshChild) morph(child, freshChild);
    // Moving a node drops its focus and selection, so the others move around it.
    if (child.parentNode === node && isHeld(child)) {
      while (next !== child) {
        next = next.nextSibling;
        next.previousSibling.remove();
      }
    }
    if (child === next) next = next.nextSibling;
    else node.insertBefore(child, next);
  }
}

// Only the browser is sure of the address: a proxy in front may add TLS or a path, and not say so.
function showOwnAddress(page) {
  for (const span of page.querySelectorAll("[data-path]")) {
    const url = location.origin + location.pathname.replace(/\/$/, "") + span.dataset.path;
    span.textContent = /^[\w%:./-]+$/.test(url) ? url : `'${url.replaceAll("'", "%27")}'`;
  }
}

// Polling stops, or the browser would ask for the password every two seconds.
function askToSignIn() {
  paused = pause.hidden = true;
  signIn.hidden = false;
  report("stale", "The admin token is no longer accepted");
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("main");
  if (paused) return;
  if (response.status === 401) {
    askToSignIn();
  } else if (!fresh) {
    report("stale", `The page was answered with status ${response.status}. Trying again`);
  } else if (response.status >= 500) {
    report("stale", "The ledger cannot be read. Trying again");
  } else {
    showOwnAddress(page);
    morph(document.querySelector("main"), fresh);
    document.title = page.title;
    report("live", "Live");
  }
}

async function poll() {
  const started = performance.now();
  let wait = MIN_WAIT_MS;
  if (!paused && !document.hidden) {
    try {
      await refresh();
      wait = Math.max(wait, (performance.now() - started) * WAIT_PER_MS_TAKEN);
    } catch {
      report("stale", "The gateway is not answering. Trying again");
    }
  }
  setTimeout(poll, Math.min(wait, TIMEOUT_MS));
}

function openLinkedCall() {
  document.querySelector("details:target")?.setAttribute("open", "");
}

pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
  report(paused ? "paused" : "live", paused ? "Paused" : "Live");
});
signIn.addEventListener("click", () => location.reload());
addEventListener("hashchange", openLinkedCall);
addEventListener("load", openLinkedCall);

showOwnAddress(document);
pause.hidden = false;
report("live", "Live");
setTimeout(poll, MIN_WAIT_MS);
