// @ts-check
// The top of the page: what is wrong, and the figures in brief.

/** @import { Feed, Findings, Network, Panel } from "./data.js" */
/** @import { Child } from "./dom.js" */
import { msSince } from "./data.js";
import { badge, counted, html, prose, span } from "./dom.js";

/** @param {Findings | undefined} found */
export const problemsIn = (found) => found?.findings.filter((f) => f.severity === "problem") ?? [];

/** @param {Feed<Findings>} feed */
export function findingList(feed) {
  const found = feed.value?.findings;
  const unknown = feed.problem && html("p", { class: "problem" }, `Cannot tell: ${feed.problem}.`);
  if (!found) return unknown || html("p", { class: "quiet" }, "Checking…");
  if (!found.length) return unknown || html("p", {}, badge("good", feed.isOld() ? "Nothing was wrong when it was last checked." : "Nothing is wrong."));
  return [unknown, html("ul", { class: "items" }, found.map((f) => html("li", { class: f.severity === "problem" && "problem" },
    html("div", { class: "title" },
      f.severity === "problem" ? html("strong", {}, badge("bad", f.text)) : badge("warn", f.text),
      f.since && html("time", { datetime: f.since }, `Since ${new Date(f.since).toLocaleString()}, for ${span(msSince(f.since))}.`)),
    html("p", { class: "reason" }, prose(f.advice)))))];
}

/**
 * A figure that is not current is left out.
 * @type {(network: Network, groups: Feed<Panel>, tasks: Feed<Panel>) => Element[]}
 */
export function summary({ members, load }, groupFeed, taskFeed) {
  const [groups, tasks] = [groupFeed, taskFeed].map((feed) => (feed.problem ? undefined : feed.value));
  const count = (/** @type {string} */ state) => members.filter((m) => m.state === state).length;
  const troubled = [["transit", "not answering"], ["dead", "dead"]].filter(([state]) => count(state)).map(([state, words]) => badge(state, `${count(state)} ${words}`));
  const writable = groups?.counts?.writable ?? 0;
  const relayed = members.filter((m) => m.path === "relayed").length;
  const unknown = badge("idle", "unknown");
  /** @type {[string, string, Child | Child[]][]} */
  const tiles = [
    ["Peers alive", `${count("alive")} of ${members.length - count("left")}`, troubled.length ? troubled : badge("good", "all answer")],
    ["Writable groups", groups ? `${writable} of ${groups.total}` : "–",
      !groups ? unknown : writable < groups.total ? badge("bad", `${groups.total - writable} cannot write`) : badge("good", "all take writes")],
    ["Network load", `${Math.round(100 * load)}%`, html("span", { class: "quiet" }, `${counted(members.filter((m) => m.path).length, "link")} here, ${relayed} relayed`)],
    ["Tasks running", tasks ? String(tasks.counts?.running ?? 0) : "–",
      tasks ? html("span", { class: "quiet" }, ["waiting", "failed", "succeeded"].map((state) => `${tasks.counts?.[state] ?? 0} ${state}`).join(", ")) : unknown],
  ];
  return tiles.map(([title, figure, note]) => html("div", {}, html("dt", {}, title), html("dd", { class: "big" }, figure), html("dd", {}, note)));
}
