"use strict";
// Names come from users, so they reach the page only as text, never as markup.

const byId = (id) => document.getElementById(id);
const profile = JSON.parse(byId("profile").textContent);
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0);

function add(parent, tag, text = "", attributes = {}) {
  const child = document.createElementNS(parent.namespaceURI, tag);
  child.textContent = text;
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  return parent.appendChild(child);
}

function scaled(value, base, units) {
  const wanted = Math.floor(Math.log(value * 1.0005) / Math.log(base));
  const power = Math.min(units.length - 1, Math.max(0, wanted));
  return `${Number((value / base ** power).toPrecision(3))} ${units[power]}`;
}
const formatTime = (microseconds) => scaled(microseconds, 1000, ["µs", "ms", "s"]);
const formatSize = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB"]);
const formatRate = (rate) => scaled(rate, 1000, ["", "k", "M", "G", "T", "P"]);
const formatShare = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;

function showTip(event, lines) {
  const tip = byId("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.textContent = lines.filter(Boolean).join("\n");
  tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
}

/** Joins the rows that differ only in their module. */
function acrossModules(rows) {
  const joined = new Map();
  for (const row of rows) {
    const identity = JSON.stringify([row.key, row.phase, row.tensors]);
    const total = joined.get(identity);
    if (!total) {
      joined.set(identity, { ...row, modules: new Set([row.module]) });
      continue;
    }
    total.modules.add(row.module);
    for (const [name, value] of Object.entries(row)) {
      if (typeof value === "number") total[name] += value;
    }
  }
  return [...joined.values()].map(({ modules, ...row }) =>
    modules.size > 1 ? { ...row, module: `${row.module || "model"} +${modules.size - 1}` } : row,
  );
}

const busyTime = sum(profile.rows, (row) => row.busy_time);

document.title = `${profile.title} · Mezzo profile`;
byId("title").textContent = profile.title;
byId("summary").textContent = profile.device
  ? `${profile.device.name}, busy for ${formatTime(busyTime)}`
  : "No device was timed.";

for (const advice of profile.advice) {
  const item = add(byId("advice"), "li");
  const heading = add(item, "p");
  add(heading, "strong", advice.cause);
  const saving = `about ${formatShare(advice.share)} of the time (${formatTime(advice.saving)})`;
  if (advice.saving > 0) add(heading, "span", saving, { class: "note" });
  add(item, "p", advice.finding);
  const places = add(item, "ul");
  for (const place of advice.places) add(places, "li", place);
  add(item, "p", advice.remedy);
}
if (profile.advice.length === 0) {
  add(byId("advice"), "li", "No known cause of slowness takes a twentieth of the time.");
}
