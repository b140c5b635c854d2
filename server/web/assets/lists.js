// @ts-check
// The smaller panels: the summary, groups, events, resources, and tasks.

/** @import { Group, Job, Network, NetworkEvent, Place, Resource, Tasks } from "./data.js" */
/** @import { Child } from "./dom.js" */
import { ago, msSince } from "./data.js";
import { badge, counted, duration, html, tags } from "./dom.js";

/** @type {(items: Element[], none: string) => Element} */
const list = (items, none) => (items.length ? html("ul", { class: "items" }, items) : html("p", { class: "quiet" }, none));

/** @type {(title: Child[], aside: Child | Child[], below?: Child[]) => Element} */
const item = (title, aside, below = []) =>
  html("li", {}, html("div", { class: "title" }, title), html("div", { class: "aside" }, aside), below.length > 0 && html("div", { class: "below" }, below));

/** @param {string} text */
const quiet = (text) => html("span", { class: "quiet" }, text);

/**
 * Names the peers, and their states where those are not the usual one.
 * @type {(all: Place[], usual: string) => Element[]}
 */
const places = (all, usual) => all.map((p) => badge(p.state, p.state === usual ? p.peer : `${p.peer} ${p.state}`));

/** @param {Group} g */
function margin(g) {
  if (g.margin < 0) return badge("bad", g.read_only ? "read-only" : "no quorum");
  if (g.margin === 0) return badge("warn", "can take no failure");
  return badge("good", `can take ${counted(g.margin, "more failure")}`);
}

/** @type {(network: Network, groups?: Group[], tasks?: Tasks) => Element[]} */
export function summary({ members, load }, groups, tasks) {
  const count = (/** @type {string} */ state) => members.filter((m) => m.state === state).length;
  const troubled = ["transit", "dead"].filter(count).map((state) => badge(state, `${count(state)} ${state}`));
  const weakest = groups?.toSorted((a, b) => a.margin - b.margin)[0];
  const relayed = members.filter((m) => m.path === "relayed").length;
  /** @type {[string, string, Child | Child[]][]} */
  const tiles = [
    ["Peers alive", `${count("alive")} of ${members.length - count("left")}`, troubled.length ? troubled : badge("good", "all answer")],
    ["Writable groups", groups ? `${groups.filter((g) => g.margin >= 0).length} of ${groups.length}` : "–", weakest && margin(weakest)],
    ["Network load", `${Math.round(100 * load)}%`, quiet(`${counted(members.filter((m) => m.path).length, "link")} here, ${relayed} relayed`)],
    ["Tasks running", tasks ? String(tasks.counts.running ?? 0) : "–", tasks && quiet(`${tasks.counts.waiting ?? 0} waiting`)],
  ];
  return tiles.map(([title, figure, note]) => html("div", {}, html("dt", {}, title), html("dd", { class: "big" }, figure), html("dd", {}, note)));
}

/** @param {Group[]} groups */
export function groupList(groups) {
  const kind = (/** @type {Group} */ g) => (g.consistency === "strict" ? `${g.quorum} of ${g.replicas.length}` : g.consistency);
  return list(
    groups.toSorted((a, b) => Math.min(a.margin, 1) - Math.min(b.margin, 1))
      .map((g) => item([html("strong", {}, g.name), quiet(kind(g))], margin(g), places(g.replicas, "alive"))),
    "No group is known yet.");
}

/** @param {NetworkEvent[]} events */
export function eventList(events) {
  return list(events.map((e) => item(
    e.kind === "member" ? [badge(e.what, `${e.peer} is ${e.what}`)] : [badge("news", `${e.peer} broadcast`), html("code", {}, e.what)],
    html("time", { class: "quiet", datetime: e.time, title: new Date(e.time).toString() }, ago(e.time)))), "Nothing has happened yet.");
}

/** @type {(resources: Resource[], none: string) => Element} */
export function resourceList(resources, none) {
  return list(resources.map((r) => item(
    [html("strong", {}, r.name), quiet(`on ${r.peer}` + (r.port ? `, port ${r.port}` : ""))], quiet(ago(r.updated)), tags(r.attrs))), none);
}

/** @param {Job[]} jobs */
export function jobList(jobs) {
  const rank = (/** @type {Job} */ j) => -["waiting", "running"].indexOf(j.state);
  return list(jobs.toSorted((a, b) => rank(a) - rank(b) || Date.parse(b.began) - Date.parse(a.began)).map((j) => {
    const target = j.object ? ` on ${j.object}` + (j.group && j.group !== "main" ? ` in ${j.group}` : "") : "";
    const time = j.ended ? `took ${duration(Date.parse(j.ended) - Date.parse(j.began))}, ${ago(j.ended)}` : `for ${duration(Math.round(msSince(j.began)))}`;
    return item(
      [html("strong", {}, j.name), quiet((j.id ? `task ${j.id}` : "call") + target)],
      badge(j.state),
      [...places(j.threads, j.id ? j.state : ""), quiet((j.runs ?? 0) > 1 ? `${j.runs} runs, ${time}` : time)]);
  }), "None yet. Try peer task run, or peer call with --threads 3.");
}
