// Refreshes a page whose <main> has `data-live`. It changes only what differs, so the reader keeps their place.
"use strict";

const SECONDS = 3;
const main = document.querySelector("main");
const toggle = Object.assign(document.createElement("button"), { className: "plain", textContent: "Stop refreshing" });
const stale = document.getElementById("stale");
let isStopped = false;
let shownAt = new Date();

// Nodes with the same key stand for the same thing. So a link or a button never comes to mean another one.
function key(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const named = node.matches("tr, li, article") && !node.id ? node.querySelector("a") ?? node : node;
  return [node.nodeName, ...["id", "href", "action"].map((name) => named.getAttribute(name))].join(" ");
}

function update(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) return void (node.nodeValue = fresh.nodeValue);
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    fresh.hasAttribute(name) ? node.setAttribute(name, fresh.getAttribute(name)) : node.removeAttribute(name);
  }
  const wanted = [...fresh.childNodes];
  const unused = new Map(wanted.map((child) => [key(child), []]));
  for (const child of [...node.childNodes].reverse()) unused.get(key(child))?.push(child);
  const children = wanted.map((child) => {
    const kept = unused.get(key(child)).pop();
    if (kept) update(kept, child);
    return kept ?? child;
  });
  const staying = new Set(children);
  for (const child of [...node.childNodes]) if (!staying.has(child)) child.remove();
  // Moving an element would reset its scrolling and its selection, so text makes way for it.
  let next = node.firstChild;
  for (const child of children) {
    while (child.nodeType === Node.ELEMENT_NODE && next?.nodeType === Node.TEXT_NODE) {
      next = next.nextSibling;
      (next?.previousSibling ?? node.lastChild).remove();
    }
    if (child === next) next = next.nextSibling;
    else node.insertBefore(child, next);
  }
}

function show(page) {
  const focused = document.activeElement;
  const anchors = scrollY ? [...main.querySelectorAll("[id], a")].filter((one) => one.getBoundingClientRect().top > 0) : [];
  const tops = anchors.slice(0, 20).map((one) => [one, one.getBoundingClientRect().top]);
  update(main, page.querySelector("main"));
  document.title = page.title;
  if (focused.isConnected) focused.focus({ preventScroll: true });
  const [anchor, top] = tops.find(([one]) => one.isConnected) ?? [];
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - top);
}

function sayStale(why) {
  stale.textContent = `${why} This is how things stood at ${shownAt.toISOString().slice(11, 19)} UTC.`;
}

async function refresh() {
  const options = { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(20000) };
  const response = await fetch(location.href, options);
  if (response.redirected) return location.replace(response.url);
  if (response.status === 401) return sayStale("You are signed out. Reload to sign in.");
  if (response.status === 503) return sayStale("assetd cannot reach its database, or is starting or stopping.");
  if (!response.ok) return sayStale(`assetd answers with the status ${response.status}.`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (isStopped) return;
  show(page);
  shownAt = new Date();
  stale.textContent = "";
}

async function follow() {
  document.querySelector(".reader").prepend(toggle);
  let took = 0;
  while (main.hasAttribute("data-live")) {
    // A page that is slow to make is asked for less often.
    await new Promise((wake) => setTimeout(wake, Math.max(SECONDS * 1000, Math.min(10 * took, 30000))));
    if (isStopped || document.hidden) continue;
    const began = performance.now();
    await refresh().catch(() => sayStale("assetd does not answer."));
    took = performance.now() - began;
  }
  toggle.remove();
}

toggle.addEventListener("click", () => {
  isStopped = !isStopped;
  toggle.textContent = isStopped ? "Refresh again" : "Stop refreshing";
  isStopped ? sayStale("Refreshing is stopped.") : (stale.textContent = "");
});

// A second tap on a slow connection must not send a form again.
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.target.sentAt > Date.now() - 5000) event.preventDefault();
  else event.target.sentAt = Date.now();
});

// The Back button restores a page as it was, before the remedy. A form keeps what was typed into it.
addEventListener("pageshow", (event) => {
  if (event.persisted && !main.querySelector("form.question")) location.reload();
});

// A browser sends a password that is in the address only if it is asked, which the page for signing in does not do.
const basic = document.getElementById("basic");
if (basic && new URL(document.URL).password) location.replace(new URL(basic.getAttribute("href"), document.URL));

follow();
