// @ts-check
// A section with a list that the peer searches and cuts.

/** @import { Panel, Row } from "./data.js" */
import { chosen } from "./address.js";
import { Feed, ago, ask, msSince } from "./data.js";
import { badge, counted, html, prose, show, tags } from "./dom.js";

// Longer than the pause between two questions in a network of 500, and the time of an answer.
const oldAfter = 30_000;

/** @param {string | undefined} text */
const quiet = (text) => text && html("span", { class: "quiet" }, text);

/** @type {(shown: number, count: number) => Element | false} */
const cutNote = (shown, count) => shown < count && html("p", { class: "quiet" }, `The first ${shown} of ${count}. Search to see others.`);

/** @type {(row: Row, searching: boolean) => Element} */
function item(row, searching) {
  const parts = row.parts ?? [];
  const open = parts.length > 0 && (searching || chosen("open") === row.key);
  const time = row.at && html("time", { class: "quiet", datetime: row.at, title: new Date(row.at).toString() }, [row.when, ago(row.at)].filter(Boolean).join(" "));
  const below = [...(row.marks ?? []).map((m) => badge(m.tone, m.text)), quiet(row.facts), row.tags?.length ? html("span", {}, tags(row.tags)) : ""].filter(Boolean);
  return html("li", {},
    html("div", { class: "title" }, html("strong", {}, row.title), quiet(row.note), !below.length && time),
    row.status && html("div", { class: "aside" }, badge(row.status.tone, row.status.text)),
    below.length > 0 && html("div", { class: "below" }, below, time),
    row.reason && html("p", { class: "reason" }, prose(row.reason)),
    parts.length > 0 && !searching && html("button", { id: `open-${row.key}`, "data-open": row.key, "aria-expanded": String(open) }, counted(row.part_count ?? 0, "failure")),
    open && html("div", { class: "parts" }, html("ul", { class: "items" }, parts.map((part) => item(part, false))), cutNote(parts.length, row.part_count ?? 0)));
}

export class List {
  /**
   * @param {HTMLElement} section
   * @param {() => void} changed
   */
  constructor(section, changed) {
    const { id, dataset: { list: title = "", hint = "Search", none = "" } } = section;
    this.section = section;
    this.none = none;
    /** @type {Feed<Panel>} */
    this.feed = new Feed(() => ask(id, [["q", chosen(id)]]), changed);
    section.setAttribute("aria-labelledby", `${id}-title`);
    section.append(
      html("div", { class: "heading" },
        html("h2", { id: `${id}-title` }, title),
        html("input", {
          id: `${id}-search`, "data-search": id, type: "search", "aria-label": `Search the ${title.toLowerCase()}`, placeholder: hint,
          autocomplete: "off", autocapitalize: "off", spellcheck: "false", maxlength: 4096,
        })),
      html("div", { id: `${id}-problem`, class: "problem" }),
      html("div", { id: `${id}-body`, class: "scroll", tabindex: 0, role: "group", "aria-label": `List of ${title.toLowerCase()}` }));
  }

  /** @param {boolean} explained the page says already why nothing is current */
  draw(explained) {
    const { id } = this.section;
    const { problem } = this.feed;
    const panel = problem && !explained ? undefined : this.feed.value;
    const old = this.feed.isOld() || (!!panel && msSince(panel.at) > oldAfter);
    const searching = chosen(id).trim() !== "";
    this.section.classList.toggle("stale", old);
    // An expression's error points at the place, in lines of its own.
    const lines = problem && !explained ? problem.split("\n") : [];
    if (panel && old && !explained) lines.push(`This list is from ${ago(panel.at)}.`);
    show(`${id}-problem`, lines.map((line) => html("div", {}, prose(line))));
    if (!panel) return show(`${id}-body`, !problem && html("p", { class: "quiet" }, "Asking…"));
    const gaps = panel.gaps ?? [];
    const none = searching ? "Nothing matches." : this.none;
    show(`${id}-body`,
      gaps.map((gap) => html("p", {}, badge("warn", gap))),
      cutNote(panel.rows.length, panel.matched),
      panel.rows.length ? html("ul", { class: "items" }, panel.rows.map((row) => item(row, searching))) : !gaps.length && !problem && html("p", { class: "quiet" }, prose(none)));
  }
}
