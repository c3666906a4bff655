// Adds the theme switch, local time and live updates. The pages also work without this script.
"use strict";

const REFRESH_PAUSE_MS = 1000;
const RECONNECT_MS = 3000;
// Refresh even without a new incident, because gaps, coverage and ages also change.
const IDLE_REFRESH_MS = 60000;
// For a page whose content is in no stream.
const POLL_MS = 10000;
const TIME_FIELDS = "form.filters :is([name$=since], [name$=until], [name=began])";
const WITHOUT_ZONE = /^(\d{4}-\d\d-\d\d)(?:[T ]+(\d\d:\d\d(?::\d\d(?:\.\d+)?)?))?$/i;
const IN_UTC = /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d(?::\d\d)?)(\.\d+)?Z?$/;

const preference = {
  get(name) {
    try { return localStorage.getItem(`inquest.${name}`); } catch { return null; }
  },
  set(name, value) {
    try { localStorage.setItem(`inquest.${name}`, value); } catch { /* Storage is turned off. */ }
  },
};
const root = document.documentElement;
let zone = preference.get("zone") ?? "utc";
let lastHtml = null;
// Set the theme before the body is drawn, so that the default theme does not flash.
root.dataset.theme = preference.get("theme") ?? "auto";

function formatTime(date) {
  const shifted = new Date(date - (zone === "utc" ? 0 : date.getTimezoneOffset() * 60000));
  return shifted.toISOString().slice(0, 19).replace("T", " ");
}

// An offset, because a name such as CST stands for several zones, and the server could not read it back.
function zoneName(date) {
  const minutes = Math.round(zone === "utc" ? 0 : -date.getTimezoneOffset());
  const [hours, rest] = [Math.floor(Math.abs(minutes) / 60), Math.abs(minutes) % 60];
  return minutes ? `GMT${minutes < 0 ? "-" : "+"}${hours}${rest ? `:${String(rest).padStart(2, "0")}` : ""}` : "UTC";
}

// A time from the URL, as the page shows times. Any other text stays as it is.
function inShownZone(text) {
  const [, day, time, fraction = ""] = IN_UTC.exec(text) ?? [];
  const date = new Date(`${day}T${time}Z`);
  return isNaN(date) ? text : `${formatTime(date)}${fraction} ${zoneName(date)}`;
}

// The server reads a time without a zone as UTC, so a time that was typed in local time gets its zone.
function withShownZone(text, isEnd) {
  const [, day, time = isEnd ? "23:59:59.999999" : "00:00"] = WITHOUT_ZONE.exec(text.trim()) ?? [];
  const date = new Date(`${day}T${time}`);
  return zone === "utc" || isNaN(date) ? text : `${day} ${time} ${zoneName(date)}`;
}

function showTimeFields() {
  for (const field of document.querySelectorAll(TIME_FIELDS)) {
    const isUntouched = field.value === (field.dataset.shown ?? field.defaultValue);
    field.dataset.shown = field.defaultValue.split("..").map(inShownZone).join("..");
    if (isUntouched) field.value = field.dataset.shown;
    field.parentElement.dataset.zone = zone === "utc" ? "UTC" : "local time";
  }
}

function showTimes() {
  const withZone = (date) => `${formatTime(date)} ${zoneName(date)}`;
  for (const element of document.querySelectorAll("time")) element.textContent = withZone(new Date(element.dateTime));
  for (const title of document.querySelectorAll("title[data-time]")) {
    const shown = withZone(new Date(title.dataset.time));
    title.textContent = title.textContent.replace(/^From .*?: /, `From ${shown}: `).replace(/ at \d.*$/, ` at ${shown}`);
  }
  for (const tick of document.querySelectorAll("text[data-time]")) {
    const [day, time] = formatTime(new Date(tick.dataset.time)).split(" ");
    const convert = (part) => (part.includes("-") ? day.slice(-part.length) : time.slice(0, part.length));
    const inUtc = (tick.dataset.label ??= tick.textContent);
    // A tick with a date alone is at midnight in UTC, which is another time of day in most zones.
    const form = inUtc.length === day.length && time !== "00:00:00" ? "mm-dd hh:mm" : inUtc;
    tick.textContent = form.split(" ").map(convert).join(" ");
  }
  document.getElementById("zone").textContent = zone === "utc" ? "Time: UTC" : "Time: local";
  document.getElementById("theme").textContent = `Theme: ${root.dataset.theme}`;
}

function addSwitch(id, change) {
  const button = document.getElementById(id);
  button.hidden = false;
  button.addEventListener("click", () => {
    preference.set(id, change());
    showTimes();
    showTimeFields();
  });
}

function prepareForm(form) {
  form.addEventListener("formdata", ({ formData }) => {
    for (const field of document.querySelectorAll(TIME_FIELDS)) {
      const typed = field.value.split("..").map((part) => withShownZone(part, field.name.endsWith("until"))).join("..");
      formData.set(field.name, field.value === field.dataset.shown ? field.defaultValue : typed);
    }
    // Leave empty filters out of the URL, so that it is short enough to share.
    const entries = [...formData];
    for (const [name] of entries) formData.delete(name);
    for (const [name, value] of entries) if (value) formData.append(name, value);
  });
  // Back can restore the page with what was typed to leave it.
  addEventListener("pageshow", ({ persisted }) => {
    if (!persisted) return;
    form.reset();
    for (const field of document.querySelectorAll(TIME_FIELDS)) delete field.dataset.shown;
    showTimeFields();
  });
  form.autocomplete = "off";
}

function hasSelection() {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(document.getElementById("live"), true);
}

// Replaces the live part of the page, and keeps the open <details> and the focus.
async function refresh() {
  const reply = await fetch(location.href, { headers: { Accept: "text/html" } });
  if (reply.redirected) return location.reload();
  if (!reply.ok) throw new Error(reply.statusText);
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").getElementById("live");
  const old = document.getElementById("live");
  old.dataset.status = fresh.dataset.status ?? "";
  // Skip unchanged content, because replacing it resets the scroll position of logs and tables.
  if (fresh.innerHTML === lastHtml) return;
  lastHtml = fresh.innerHTML;
  for (const details of old.querySelectorAll("details[id]")) {
    fresh.querySelector(`#${CSS.escape(details.id)}`)?.toggleAttribute("open", details.open);
  }
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  // A revision can add links, so the focus is found again among the elements with the same tag and target.
  const alike = (part) => [...part.querySelectorAll("a, summary, [tabindex]")]
    .filter((element) => element.tagName === focused?.tagName && element.getAttribute("href") === focused.getAttribute("href"));
  const focusIndex = alike(old).indexOf(focused);
  old.replaceWith(fresh);
  const refocused = document.getElementById(focused?.id) ?? alike(fresh)[focusIndex];
  refocused?.focus({ preventScroll: true });
  showTimes();
}

function followStream(live) {
  const status = document.getElementById("connection");
  let position = live.dataset.position;
  let source = null;
  let stale = false;
  let hasFailed = false;
  let refreshedAt = Date.now();

  // Says "Live" only if a new incident would appear now.
  function showStatus() {
    const obstacle = (source?.readyState !== EventSource.OPEN && (document.hidden ? "Paused" : "Reconnecting"))
      || (hasFailed && "Not updating")
      || (hasSelection() && "Paused while text is selected")
      || document.getElementById("live").dataset.status;
    const text = obstacle ? `○ ${obstacle}` : "● Live";
    if (status.textContent !== text) status.textContent = text;
  }

  function connect() {
    source?.close();
    // A browser allows six connections to a host, so a hidden tab closes its stream.
    if (document.hidden) return showStatus();
    const url = new URL(live.dataset.stream, location.href);
    url.searchParams.set("after", position);
    source = new EventSource(url);
    source.onopen = showStatus;
    source.onerror = () => {
      showStatus();
      // EventSource does not reconnect by itself after a status other than 200.
      if (source.readyState === EventSource.CLOSED) {
        stale = true;
        setTimeout(connect, RECONNECT_MS);
      }
    };
    for (const kind of ["incident", "reset"]) {
      source.addEventListener(kind, (event) => {
        position = event.lastEventId;
        stale = true;
      });
    }
  }

  async function refreshLoop() {
    const began = Date.now();
    const isDue = stale || Date.now() - refreshedAt > IDLE_REFRESH_MS;
    // Do not refresh while the user has text selected.
    if (isDue && !document.hidden && !hasSelection()) {
      [stale, refreshedAt] = [false, Date.now()];
      hasFailed = await refresh().then(() => false, () => (stale = true));
      showStatus();
    }
    // Ask a slow server less often.
    setTimeout(refreshLoop, REFRESH_PAUSE_MS + 3 * (Date.now() - began));
  }

  document.addEventListener("visibilitychange", connect);
  document.addEventListener("selectionchange", () => status.textContent && showStatus());
  connect();
  refreshLoop();
}

function poll() {
  const status = document.getElementById("connection");
  const show = (isWorking) => (status.textContent = isWorking ? `● Every ${POLL_MS / 1000} s` : "○ Not updating");
  async function loop() {
    if (hasSelection()) status.textContent = "○ Paused while text is selected";
    else if (!document.hidden) show(await refresh().then(() => true, () => false));
    setTimeout(loop, POLL_MS);
  }
  show(true);
  setTimeout(loop, POLL_MS);
}

document.addEventListener("DOMContentLoaded", () => {
  addSwitch("zone", () => (zone = zone === "utc" ? "local" : "utc"));
  addSwitch("theme", () => (root.dataset.theme = { auto: "dark", dark: "light" }[root.dataset.theme] ?? "auto"));
  const live = document.getElementById("live");
  lastHtml = live?.innerHTML;
  showTimes();
  showTimeFields();
  document.querySelectorAll("form.filters").forEach(prepareForm);
  if (live?.dataset.stream) followStream(live);
  else if (live) poll();
});
