// @ts-check
// Plots of the rate and latency of this peer's requests.

/** @import { Traffic } from "./data.js" */
import { msSince } from "./data.js";
import { duration, html, svg } from "./dom.js";

const windowMs = 10 * 60_000;
const sampleMs = 5000;

/** @typedef {{key: "rate" | "failed" | "mean" | "slow", title: string, class: string}} Series */

/**
 * Time runs up to now, so samples that have stopped coming leave a gap.
 * @type {(title: string, samples: Traffic[], series: Series[], format: (value: number) => string) => Element}
 */
function plot(title, samples, series, format) {
  const top = Math.max(0, ...samples.flatMap((s) => series.map(({ key }) => s[key])));
  const x = (/** @type {number} */ age) => (100 * Math.max(0, 1 - age / windowMs)).toFixed(2);
  const trace = (/** @type {Series} */ { key }) => samples.map((s, i) => {
    const joined = i > 0 && Date.parse(s.at) - Date.parse(samples[i - 1].at) < 1.5 * sampleMs;
    return `${joined ? "L" : "M"}${x(msSince(s.at) + sampleMs)} ${(100 - (100 * s[key]) / (top || 1)).toFixed(1)}H${x(msSince(s.at))}`;
  }).join("");
  const last = samples.at(-1);
  const current = last && msSince(last.at) < 3 * sampleMs;
  return html("figure", {},
    html("figcaption", {}, html("strong", {}, title), series.map((s) => html("span", { class: `state ${s.class}` }, `${s.title} ${current ? format(last[s.key]) : "–"}`))),
    svg("svg", { class: "spark", viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
      series.map((s) => svg("path", { class: `trace ${s.class}`, d: trace(s) }))),
    html("p", { class: "quiet axis" }, html("span", {}, "10 min ago"), html("span", {}, samples.length ? `highest ${format(top)}` : "none yet"), html("span", {}, "now")));
}

/** @param {Traffic[]} all */
export function plots(all) {
  const samples = all.filter((s) => msSince(s.at) < windowMs);
  return [
    plot("Rate", samples, [{ key: "rate", title: "all", class: "busy" }, { key: "failed", title: "failed", class: "bad" }], (rate) => `${rate.toFixed(rate < 10 ? 1 : 0)}/s`),
    plot("Latency", samples.filter((s) => s.rate > 0), [{ key: "mean", title: "mean", class: "busy" }, { key: "slow", title: "99% within", class: "warn" }], duration),
  ];
}
