// Times, forms and selecting. Everything works without the scripts, after a reload.

const UNITS = [[86400, "days"], [3600, "h"], [60, "min"]];
export const POLL = { "X-Counterfoil-Poll": "1" };
export const PATIENCE_MS = 30000;

// Finishes whatever the service has just sent.
export function dress() {
  for (const time of document.querySelectorAll("time")) showTime(time);
  document.getElementById("pick-all")?.removeAttribute("hidden");
  countPicked();
  for (const frame of document.querySelectorAll(".scrolls:not([data-centred])")) {
    const box = (frame.querySelector(".current") ?? frame.querySelector(".step")).getBoundingClientRect();
    frame.scrollLeft += box.x + box.width / 2 - frame.getBoundingClientRect().x - frame.clientWidth / 2;
    frame.dataset.centred = "";
  }
}

function showTime(time) {
  const at = new Date(time.dateTime);
  const style = time.dataset.style;
  const ahead = (at - Date.now()) / 1000;
  const [size, unit] = UNITS.find(([size]) => Math.abs(ahead) >= 2 * size) ?? [60, "min"];
  const count = Math.round(Math.abs(ahead) / size);
  let text = count === 0 ? "just now" : ahead > 0 ? `in ${count} ${unit}` : `${count} ${unit} ago`;
  if (style === "deadline") text = count === 0 ? "due now" : `due ${text}`;
  if (style === "clock") {
    const today = new Date();
    const day = at.toDateString() === today.toDateString() ? {} : { month: "short", day: "numeric" };
    const year = at.getFullYear() === today.getFullYear() ? {} : { year: "numeric" };
    text = at.toLocaleString([], { ...year, ...day, hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
  }
  time.classList.toggle("late", ahead < 0 && ["due", "deadline"].includes(style));
  if (time.textContent !== text) time.textContent = text;
}

export function warn(text, link) {
  const warning = document.getElementById("warning");
  warning.hidden = !text;
  if (warning.dataset.text === text) return;
  warning.dataset.text = warning.textContent = text;
  if (link) warning.append(" ", Object.assign(document.createElement("a"), link));
}

// Its link opens another tab, so that what was typed here stays.
export const SESSION_ENDED = [
  "Your session has ended, so this page may be out of date.",
  { href: "/", target: "_blank", textContent: "Sign in again in a new tab" },
];

export function nowSignedInAs(name) {
  return [`You are now signed in as ${name}, so this page decides nothing. Load it again.`];
}

function pickable() {
  return [...document.querySelectorAll(".ticket input:enabled")];
}

function countPicked() {
  const [all, button] = ["pick-all", "review"].map((id) => document.getElementById(id));
  if (!button) return;
  const count = pickable().filter((each) => each.checked).length;
  button.disabled = count === 0;
  button.textContent = count ? `Review ${count}` : "Review";
  all.checked = count > 0 && count === pickable().length;
  all.indeterminate = count > 0 && !all.checked;
}

addEventListener("change", ({ target }) => {
  if (target.id === "pick-all") for (const each of pickable()) each.checked = target.checked;
  countPicked();
});

// A proxy whose session has ended would drop the form on its way to its own login page.
async function whyNotToSend() {
  const options = { headers: POLL, redirect: "manual", signal: AbortSignal.timeout(PATIENCE_MS) };
  const answer = await fetch("/session", options).catch(() => null);
  if (!answer || answer.status >= 500) return ["The service isn't answering."];
  const who = answer.ok && (await answer.json().catch(() => null));
  if (!who) return SESSION_ENDED;
  return who.name === document.body.dataset.who ? null : nowSignedInAs(who.name);
}

let isChecked = false;

addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post" || isChecked) return;
  // A second click would only lose the race to the first.
  if (form.ariaBusy) return event.preventDefault();
  form.ariaBusy = "true";
  if (!("proxy" in document.body.dataset)) return;
  event.preventDefault();
  const why = await whyNotToSend();
  document.getElementById("unsent").hidden = !why;
  if (why) {
    form.ariaBusy = null;
    return warn(...why);
  }
  isChecked = true;
  form.requestSubmit(event.submitter);
  isChecked = false;
});

addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
  dress();
});

dress();
