// Refreshes the page in place, sends forms without losing them, and adds a few keys.
// Every page also works without it.
"use strict";

const byId = (id) => document.getElementById(id);
const NOTICE_SECONDS = 10;
const PATIENCE_SECONDS = 30;
let paused = false;
let sending = false;
let changes = 0;
let lastAnswer = new Date();
let noticeTimer;
let shownAddress = location.pathname + location.search;

// Changes only what differs, so that focus, scroll, typing and open sections stay as they are.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.getAttribute("id") === "pause") return;
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const name of fresh.getAttributeNames()) {
    const value = fresh.getAttribute(name);
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const chosen = old.selectedOptions?.[0];
  morphChildren(old, fresh);
  if (chosen) {
    // A choice that is no longer offered stays too: the server can refuse it, but not a wrong one.
    if (!old.contains(chosen)) old.append(chosen);
    chosen.selected = true;
  }
}

// A field or an option is never reused for another, which would inherit what was typed or chosen.
function keyOf(node) {
  const name = node.getAttribute?.(node.nodeName === "OPTION" ? "value" : "name");
  return node.getAttribute?.("id") || `${node.nodeName} ${name ?? ""}`;
}

function morphChildren(old, fresh) {
  const spare = new Map();
  for (const node of old.childNodes) {
    if (node.classList?.contains("form-error")) continue;
    if (!spare.has(keyOf(node))) spare.set(keyOf(node), []);
    spare.get(keyOf(node)).push(node);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const kept = spare.get(keyOf(node))?.shift();
    if (kept) morph(kept, node);
    return kept || node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let place = old.firstChild;
  for (const node of wanted) {
    if (node === place) place = place.nextSibling;
    else old.insertBefore(node, place);
  }
}

function show(page) {
  const focused = document.activeElement;
  document.title = page.title;
  morph(byId("top"), page.getElementById("top"));
  morph(byId("main"), page.getElementById("main"));
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function notify(text, bad = false) {
  const notice = byId("notice");
  notice.textContent = text;
  notice.classList.toggle("bad", bad);
  clearTimeout(noticeTimer);
  if (!bad) noticeTimer = setTimeout(() => (notice.textContent = ""), NOTICE_SECONDS * 1000);
}

async function load(url, options) {
  const response = await fetch(url, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.getElementById("main")) throw new Error(`Status ${response.status}`);
  lastAnswer = new Date();
  byId("offline").hidden = true;
  return { response, page };
}

function isBusy() {
  const selecting = !getSelection().isCollapsed;
  return paused || sending || selecting || document.hidden || byId("confirm").open;
}

async function refresh() {
  if (!Number(byId("main").dataset.refresh) || isBusy()) return;
  const before = ++changes;
  try {
    const signal = AbortSignal.timeout(PATIENCE_SECONDS * 1000);
    const { response, page } = await load(location.href, { headers: { "X-Refresh": "1" }, signal });
    if (response.redirected) location.assign(response.url);
    else if (before === changes && !isBusy()) show(page);
  } catch {
    const since = lastAnswer.toLocaleTimeString();
    byId("offline").textContent = `The server does not answer. This is how things stood at ${since}.`;
    byId("offline").hidden = false;
  }
}

async function keepRefreshing() {
  // In short naps, since a form may lead to a page that refreshes more often.
  for (let last = performance.now(); ; ) {
    await new Promise((wake) => setTimeout(wake, 250));
    if (performance.now() - last < Number(byId("main").dataset.refresh) * 1000) continue;
    await refresh();
    last = performance.now();
  }
}

function confirmed(button) {
  if (!button?.dataset.confirm) return true;
  const dialog = byId("confirm");
  byId("question").textContent = button.dataset.confirm;
  byId("go-on").textContent = button.textContent;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((answer) => {
    dialog.addEventListener("close", () => answer(dialog.returnValue === "yes"), { once: true });
  });
}

function refuse(form, text) {
  if (!form.classList.contains("fields")) return notify(text, true);
  const line = Object.assign(document.createElement("p"), { className: "form-error", role: "alert" });
  line.textContent = text;
  form.append(line);
}

// A file goes as the body, so that the server can check the rest of the form before it reads that.
function withFile(form, body) {
  const file = form.querySelector("input[type=file]")?.files[0];
  if (!file) return { body };
  body.set("file", file.name);
  return { body: file, headers: { "X-Form": body.toString() } };
}

async function send(form, button) {
  const url = button?.getAttribute("formaction") || form.getAttribute("action");
  const body = new URLSearchParams(new FormData(form, button));
  if (sending || !(await confirmed(button))) return;
  const around = button?.closest("article[id], li[id], tr[id]");
  sending = true;
  changes++;
  document.body.classList.add("sending");
  form.querySelector(".form-error")?.remove();
  // The answer takes the place of such a form, and so of anything typed into it meanwhile.
  form.inert = form.hasAttribute("data-redrawn");
  try {
    const { response, page } = await load(url, { method: "POST", ...withFile(form, body) });
    const problem = !response.ok && !response.redirected && page.getElementById("problem");
    if (problem) return refuse(form, problem.textContent);
    form.reset();
    form.closest("details.menu")?.removeAttribute("open");
    const elsewhere = response.url !== location.href.split("#")[0];
    if (elsewhere && response.redirected) history.pushState(null, "", response.url);
    shownAddress = location.pathname + location.search;
    show(page);
    notify(page.getElementById("notice").textContent);
    if (elsewhere) scrollTo(0, 0);
    const chosen = form.inert && byId("main").querySelector("[autofocus]");
    if (chosen) chosen.focus();
    // The browser shows the middle of what is taller than the window.
    if (chosen && chosen.getBoundingClientRect().top < 0) chosen.scrollIntoView();
    if (document.activeElement === document.body) {
      const next = (around?.isConnected && around.querySelector("button, a")) || byId("main");
      next.focus({ preventScroll: true });
    }
  } catch {
    refuse(form, "The server did not answer, so this may or may not have been done. See the audit log.");
  } finally {
    sending = form.inert = false;
    document.body.classList.remove("sending");
  }
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post" || form.hasAttribute("data-plain")) return;
  event.preventDefault();
  send(form, event.submitter);
});

// By a double click's second half, or a held key's repeat, another button may be in that place.
function ignoreRepeat(event) {
  const clicked = event.detail > 1 && event.target.closest("form button");
  const held = event.repeat && event.key === "Enter" && !event.target.closest("textarea");
  if (clicked || held) event.preventDefault();
}
document.addEventListener("click", ignoreRepeat, true);
document.addEventListener("keydown", ignoreRepeat, true);

document.addEventListener("click", ({ target }) => {
  if (target.closest("#theme")) {
    const root = document.documentElement;
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = dark ? "light" : "dark";
    document.cookie = `qvault_theme=${root.dataset.theme}; path=/; max-age=31536000; samesite=lax`;
  } else if (target === byId("pause")) {
    paused = !paused;
    target.setAttribute("aria-pressed", paused);
    target.textContent = paused ? "Refresh is paused: go on" : "Pause refresh";
  } else if (target === byId("notice")) {
    notify("");
  }
});

let lastKey = "";
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    document.querySelector("details.menu[open] > summary")?.focus();
    document.querySelector("details.menu[open]")?.removeAttribute("open");
    notify("");
  }
  if (event.target.closest("input, select, textarea, dialog") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/" && byId("find")) {
    event.preventDefault();
    byId("find").focus();
  } else if (lastKey === "g") {
    document.querySelector(`nav a[data-key="${CSS.escape(event.key)}"]`)?.click();
  }
  lastKey = event.key;
});

addEventListener("popstate", () => {
  if (location.pathname + location.search !== shownAddress) location.reload();
});
document.addEventListener("visibilitychange", refresh);
notify(byId("notice").textContent);
keepRefreshing();
