// @ts-check
// The table of peers, a page at a time.

/** @import { Member } from "./data.js" */
/** @import { Edge } from "./graph.js" */
import { chosen } from "./address.js";
import { ago, msSince } from "./data.js";
import { badge, counted, duration, html, span, svg, tags } from "./dom.js";

const pageSize = 20;
const figures = ["Availability", "Reliability", "Performance"];
const mostSamples = 120;
const secondsPerSample = 5;
const absent = 255;
const urgency = ["transit", "dead", "alive", "left"];

const sortedBy = () => chosen("sort") || "State";

/** @param {Member} m */
export const stateWords = (m) => (m.state === "transit" ? "not answering" : m.state);

/** @type {{title: string, class?: string, key: (m: Member) => number}[]} */
const columns = [
  { title: "Name", class: "name", key: () => 0 }, // the peer sends them in that order
  { title: "State", class: "status", key: (m) => urgency.indexOf(m.state) },
  ...figures.map((title, i) => ({ title, class: i ? "roomy" : undefined, key: (/** @type {Member} */ m) => m.arp[i] })),
  { title: "Score", class: "roomy brief", key: (m) => m.arp[3] },
  { title: "Measured", class: "medium", key: (m) => (m.updated ? -Date.parse(m.updated) : 0) },
  { title: "Link", class: "medium", key: (m) => (m.local ? -1 : (m.rtt_ms ?? Number.MAX_VALUE)) },
];

/** @param {Member[]} members */
function listed(members) {
  const words = chosen("peers").toLowerCase().split(/\s+/);
  const key = (columns.find((c) => c.title === sortedBy()) ?? columns[0]).key;
  const matches = members.filter((m) => {
    const text = [m.name, m.state, stateWords(m), m.path, ...m.labels].join(" ").toLowerCase();
    return words.every((word) => text.includes(word) || (word.length > 8 && m.id.toLowerCase().includes(word)));
  });
  matches.sort((a, b) => key(a) - key(b));
  return chosen("reversed") ? matches.reverse() : matches;
}

/** @param {Member[]} members */
export function currentPage(members) {
  const matches = listed(members);
  const page = Math.max(0, Math.min(Math.floor(Number(chosen("page"))) || 0, Math.ceil(matches.length / pageSize) - 1));
  const first = page * pageSize;
  return { page, first, total: matches.length, rows: matches.slice(first, first + pageSize) };
}

/** @type {(members: Member[], id: string) => number} */
export const pageOf = (members, id) => Math.floor(Math.max(0, listed(members).findIndex((m) => m.id === id)) / pageSize);

/**
 * Draws one figure's history from 0 to 100%, with gaps where the peer was not alive.
 * @param {string} samples three characters for each
 * @param {number} figure
 */
function sparkline(samples, figure) {
  const count = samples.length / 3;
  const step = 100 / Math.min(Math.max(count, 1), mostSamples);
  let line = "";
  let area = "";
  for (let i = 0, drawing = false; i < count; i++) {
    const value = samples.charCodeAt(3 * i + figure);
    const [left, right] = [i, i + 1].map((edge) => (edge * step).toFixed(2));
    if (value !== absent) {
      line += `${drawing ? "L" : "M"}${left} ${100 - value}H${right}`;
      area += `M${left} 100V${100 - value}H${right}V100Z`;
    }
    drawing = value !== absent;
  }
  return svg("svg", { class: "spark", viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("path", { class: "area", d: area }), svg("path", { class: "trace", d: line }));
}

/** @param {number} percent */
const ratio = (percent) => (percent / 100).toFixed(2);

/** @type {(m: Member, nameOf: (id?: string) => string) => string} */
function describeLink(m, nameOf) {
  if (m.local) return "this peer";
  if (!m.path) return "–";
  return (m.path === "relayed" ? `via ${nameOf(m.relay_id)}` : m.path) + (m.rtt_ms ? `, ${duration(m.rtt_ms)}` : "");
}

/** @type {(m: Member, samples: string, edges: Edge[], nameOf: (id?: string) => string) => Element} */
function details(m, samples, edges, nameOf) {
  const links = edges.filter((e) => e.from === m.id || e.to === m.id)
    .map((e) => nameOf(e.from === m.id ? e.to : e.from) + (e.relayed ? ` via ${nameOf(e.relay)}` : ""));
  /** @type {[string, import("./dom.js").Child | Element[]][]} */
  const facts = [
    ["Name", m.name],
    ["ID", html("code", {}, m.id)],
    ["State", stateWords(m) + (m.since ? ` for ${span(msSince(m.since))}` : "")],
    ["Score", `${ratio(m.arp[3])}, measured ${ago(m.updated)}`],
    ["Link", describeLink(m, nameOf)],
    ["Labels", m.labels.length ? tags(m.labels) : "none"],
    ["Connected to", links.sort().join(", ") || "nobody, as far as is known"],
  ];
  return html("div", { class: "details" },
    html("dl", {}, facts.flatMap(([term, value]) => [html("dt", {}, term), html("dd", {}, value)])),
    html("div", { class: "charts" }, figures.map((title, i) => html("figure", {},
      sparkline(samples, i),
      html("figcaption", {}, `${title} ${ratio(m.arp[i])} `, html("span", { class: "quiet" }, `last ${span((1000 * secondsPerSample * samples.length) / 3)}`))))));
}

/**
 * @param {Member[]} members
 * @param {Record<string, string>} history in base64, by ID
 * @param {Edge[]} edges
 */
export function peersTable(members, history, edges) {
  const { first, total, rows } = currentPage(members);
  const nameOf = (id = "") => members.find((m) => m.id === id)?.name ?? id.slice(0, 16);
  const headings = columns.map((c) => html("th", {
    scope: "col", class: c.class, "aria-sort": c.title === sortedBy() && (chosen("reversed") ? "descending" : "ascending"),
  }, html("button", { id: `sort-${c.title}`, "data-sort": c.title }, c.title)));

  const body = rows.flatMap((m) => {
    const samples = atob(history[m.id] ?? "");
    const open = m.id === chosen("peer");
    const known = m.state === "alive" || m.state === "transit";
    const cells = [
      html("button", { id: `peer-${m.id}`, "data-peer": m.id, "aria-expanded": String(open) }, m.name),
      badge(m.state, stateWords(m) + (m.state === "dead" && m.since ? ` for ${span(msSince(m.since))}` : "")),
      ...figures.map((_, i) => html("span", { class: "figure" }, known ? ratio(m.arp[i]) : "–", sparkline(samples, i))),
      known ? ratio(m.arp[3]) : "–",
      ago(m.updated),
      describeLink(m, nameOf),
    ];
    const row = html("tr", { class: open && "open" }, cells.map((cell, i) => html("td", { class: columns[i].class }, cell)));
    if (!open) return [row];
    const shown = [...document.querySelectorAll("#peers th")].filter((th) => th.clientWidth).length; // narrow pages hide some
    return [row, html("tr", { class: "open" }, html("td", { colspan: shown }, details(m, samples, edges, nameOf)))];
  });

  /** @type {(text: string, by: number, possible: boolean) => Element} */
  const turn = (text, by, possible) => html("button", { id: `page-${text}`, "data-turn": by, "aria-disabled": String(!possible) }, text);
  return [
    html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, body)),
    !total && html("p", { class: "quiet" }, "Nothing matches."),
    total > pageSize && html("div", { class: "pager" },
      html("span", { class: "quiet" }, `${first + 1}–${first + rows.length} of ${counted(total, "peer")}`),
      turn("Previous", -1, first > 0), turn("Next", 1, first + pageSize < total)),
  ];
}
