// The pages work without this. It adds the theme, local time and live updates.
"use strict";

const REFRESH_PAUSE_MS = 1000;
const RECONNECT_MS = 3000;
// Gaps, coverage and ages change with no incident to announce them.
const IDLE_REFRESH_MS = 60000;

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
let served = null;
// Before the body is drawn, so that the other theme does not flash.
root.dataset.theme = preference.get("theme") ?? "auto";

function clockFace(moment) {
  const shifted = new Date(moment - (zone === "utc" ? 0 : moment.getTimezoneOffset() * 60000));
  return shifted.toISOString().slice(0, 19).replace("T", " ");
}

function showTimes() {
  const format = new Intl.DateTimeFormat("en", { timeZoneName: "short" });
  for (const element of document.querySelectorAll("time")) {
    const moment = new Date(element.dateTime);
    const name = zone === "utc" ? "UTC" : format.formatToParts(moment).find((part) => part.type === "timeZoneName").value;
    element.textContent = `${clockFace(moment)} ${name}`;
  }
  for (const tick of document.querySelectorAll("text[data-time]")) {
    const [day, time] = clockFace(new Date(tick.dataset.time)).split(" ");
    tick.textContent = tick.textContent.includes("-") ? day : time.slice(0, tick.textContent.length);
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
  });
}

// Puts the page's new content in place of the old, keeping what is unfolded and where the focus is.
async function refresh() {
  const reply = await fetch(location.href, { headers: { Accept: "text/html" } });
  if (reply.redirected) return location.reload();
  if (reply.status >= 500) throw new Error(reply.statusText);
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").getElementById("live");
  // Replacing it for nothing would lose how far a log or a table is scrolled.
  if (!fresh || fresh.innerHTML === served) return;
  served = fresh.innerHTML;
  const old = document.getElementById("live");
  for (const details of old.querySelectorAll("details[id]")) {
    fresh.querySelector(`#${CSS.escape(details.id)}`)?.toggleAttribute("open", details.open);
  }
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  const place = [...old.querySelectorAll("a, summary, [tabindex]")].indexOf(focused);
  old.replaceWith(fresh);
  const same = document.getElementById(focused?.id) ?? fresh.querySelectorAll("a, summary, [tabindex]")[place];
  same?.focus({ preventScroll: true });
  showTimes();
}

function follow(live) {
  const status = document.getElementById("connection");
  let position = live.dataset.position;
  let source = null;
  let stale = false;
  let refreshedAt = Date.now();

  function connect() {
    source?.close();
    // A browser has six connections for each host, so a tab that is not looked at holds none.
    if (document.hidden) return;
    const url = new URL(live.dataset.stream, location.href);
    url.searchParams.set("after", position);
    source = new EventSource(url);
    source.onopen = () => { status.textContent = "● Live"; };
    source.onerror = () => {
      status.textContent = "○ Reconnecting";
      // After any status but 200, the browser gives up for good.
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

  async function keepFresh() {
    const began = Date.now();
    const isDue = stale || Date.now() - refreshedAt > IDLE_REFRESH_MS;
    // Not while someone is selecting text to copy it.
    if (isDue && !document.hidden && getSelection().type !== "Range") {
      [stale, refreshedAt] = [false, Date.now()];
      await refresh().catch(() => { stale = true; });
    }
    // A server that is slow to answer, as in a storm, is asked less often.
    setTimeout(keepFresh, REFRESH_PAUSE_MS + 3 * (Date.now() - began));
  }

  document.addEventListener("visibilitychange", connect);
  connect();
  keepFresh();
}

document.addEventListener("DOMContentLoaded", () => {
  addSwitch("zone", () => (zone = zone === "utc" ? "local" : "utc"));
  addSwitch("theme", () => (root.dataset.theme = { auto: "dark", dark: "light" }[root.dataset.theme] ?? "auto"));
  const live = document.getElementById("live");
  served = live?.innerHTML;
  showTimes();
  // An address is for sharing, so it has only the filters that are set.
  document.querySelector("form.filters")?.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (!value) formData.delete(name);
  });
  if (live) follow(live);
});
