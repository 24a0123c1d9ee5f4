// Keeps the page current, by fetching it again and replacing each `data-live` region that has changed.

import { PATIENCE_MS, POLL, SESSION_ENDED, dress, nowSignedInAs, warn } from "./page.js";

const POLL_MS = 3000;
const SILENT = "The service isn't answering.";
const OUT_OF_DATE = "What you see may be out of date.";
const byId = (id) => document.getElementById(id);

function regions(page) {
  return new Map([...page.querySelectorAll("[data-live]")].map((each) => [each.id, each]));
}

// What the service last sent of each region. The page itself differs, once it is dressed or typed in.
const sent = new Map();

function spelling(region) {
  const copy = region.cloneNode(true);
  for (const time of copy.querySelectorAll("time")) time.replaceWith(time.dateTime);
  for (const each of copy.querySelectorAll("#pick-all, #review")) each.remove();
  for (const each of copy.querySelectorAll("[data-centred]")) delete each.dataset.centred;
  return copy.outerHTML;
}

function remember(page) {
  sent.clear();
  for (const [id, region] of regions(page)) sent.set(id, spelling(region));
}

// It keeps what was typed, chosen, opened and focused. A choice whose forecast has changed has another id.
function swap(old, fresh) {
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  const scrolled = old.querySelector(".scrolls")?.scrollLeft;
  old.replaceWith(fresh);
  for (const before of old.querySelectorAll("textarea[id], input[id], details[id]")) {
    const state = before.tagName === "DETAILS" ? "open" : ["radio", "checkbox"].includes(before.type) ? "checked" : "value";
    if (byId(before.id)) byId(before.id)[state] = before[state];
    else if (before.id === "note") keep(before.value);
  }
  const frame = fresh.querySelector(".scrolls");
  if (frame && scrolled !== undefined) Object.assign(frame, { scrollLeft: scrolled }).dataset.centred = "";
  if (focused) {
    const isSame = (each) => (focused.id ? each.id === focused.id : each.isEqualNode(focused));
    [...fresh.querySelectorAll(focused.tagName)].find(isSame)?.focus({ preventScroll: true });
  }
}

// Someone else has decided while this reviewer had the form open. What they decided is at the top.
function keep(note) {
  scrollTo(0, 0);
  const kept = byId("kept");
  if (!note || !kept) return;
  kept.hidden = false;
  kept.lastElementChild.textContent = note;
  kept.scrollIntoView({ block: "nearest" });
}

function update(fresh) {
  for (const region of fresh) {
    sent.set(region.id, spelling(region));
    swap(byId(region.id), region);
  }
  dress();
}

function order(place) {
  const [at, id] = place.split("~");
  return [Number(at), id];
}

// A list stays as it is until the reviewer asks. A row that has left it is struck out where it stands.
function offer(held, page) {
  const list = page.getElementById("queue");
  const [lastAt, lastId] = list?.dataset.last ? order(list.dataset.last) : [Infinity, ""];
  for (const row of document.querySelectorAll(".ticket")) {
    const [at, id] = order(row.dataset.place);
    const hasLeft = !page.getElementById(row.id) && (at < lastAt || (at === lastAt && id < lastId));
    row.classList.toggle("gone", hasLeft);
    for (const box of row.querySelectorAll("input")) box.disabled = hasLeft;
  }
  const gone = document.querySelectorAll(".gone").length;
  const notice = byId("changed");
  const text = gone ? `${gone} of these no longer ${gone === 1 ? "waits" : "wait"} here.` : "This list has changed.";
  if (notice.firstElementChild.textContent !== text) notice.firstElementChild.textContent = text;
  notice.hidden = held.length === 0;
  notice.lastElementChild.onclick = () => {
    notice.hidden = true;
    update(held);
    byId("main").focus({ preventScroll: true });
  };
}

function ask() {
  const options = { headers: POLL, signal: AbortSignal.timeout(PATIENCE_MS) };
  if (document.body.dataset.polls !== "look") return fetch(location.href, { ...options, redirect: "manual" });
  return fetch(location.href, { ...options, method: "POST", body: new URLSearchParams(new FormData(byId("look"))) });
}

// While a form is on its way, its own answer is what counts, and replacing it could stop it.
function isSending() {
  return document.querySelector("form[aria-busy]") !== null;
}

async function refresh() {
  const response = await ask();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (isSending()) return;
  if (response.type === "opaqueredirect" || response.status === 401) return warn(...SESSION_ENDED);
  const [who, problem] = [page.body.dataset.who, page.getElementById("problem")?.textContent];
  if (who === undefined) return warn(`${problem ?? SILENT} ${OUT_OF_DATE}`);
  // Its forms would then decide under another name than the one that this page shows.
  if (who !== document.body.dataset.who) return warn(...nowSignedInAs(who));
  if (response.redirected) return location.replace(response.url);
  if (problem) return warn(sent.size ? `${problem} ${OUT_OF_DATE}` : "");
  const fresh = regions(page);
  const csrf = page.querySelector("[name=csrf]")?.value;
  if (fresh.size !== sent.size || [...sent.keys()].some((id) => !fresh.has(id))) {
    remember(page);
    swap(byId("main"), page.getElementById("main"));
  } else {
    const changed = [...fresh.values()].filter((each) => spelling(each) !== sent.get(each.id));
    const held = document.querySelector(".row") ? changed.filter((each) => each.dataset.live === "held") : [];
    if (byId("queue") || byId("list")) offer(held, page);
    update(changed.filter((each) => !held.includes(each)));
  }
  if (csrf) for (const each of document.querySelectorAll("[name=csrf]")) each.value = csrf;
  if ("polls" in page.body.dataset) document.body.dataset.polls = page.body.dataset.polls;
  else delete document.body.dataset.polls;
  document.title = page.title;
  warn("");
}

async function poll() {
  if ("polls" in document.body.dataset && !document.hidden && !isSending()) {
    await refresh().catch(() => isSending() || warn(`${SILENT} ${OUT_OF_DATE}`));
  }
  dress();
  setTimeout(poll, POLL_MS);
}

remember(document);
setTimeout(poll, POLL_MS);
