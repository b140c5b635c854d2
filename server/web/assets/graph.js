// @ts-check
// The network as a picture. Places follow the order of names, so nothing drifts.

/** @import { Member, Links } from "./data.js" */
import { counted, svg } from "./dom.js";

/** @typedef {{x: number, y: number}} Point */
/** @typedef {{from: string, to: string, relay?: string, relayed: boolean}} Edge */

const mostOnRing = 40;
const goldenAngle = Math.PI * (3 - Math.sqrt(5));

/**
 * Returns each link once. An end that is not alive has none, whatever was last told.
 * @param {Member[]} members
 * @param {Links} links
 */
export function edgesOf(members, links) {
  const up = new Set(members.filter((m) => m.state === "alive" || m.state === "transit").map((m) => m.id));
  const self = members.find((m) => m.local)?.id ?? "";
  const own = members.flatMap((m) => (m.path ? [{ peer_id: m.id, path: m.path, relay_id: m.relay_id }] : []));
  /** @type {Map<string, Edge>} */
  const edges = new Map();
  for (const [from, told] of Object.entries({ ...links, [self]: own })) {
    for (const { peer_id: to, path, relay_id: relay } of told) {
      if (up.has(from) && up.has(to) && to !== self) edges.set([from, to].sort().join(), { from, to, relay, relayed: path === "relayed" });
    }
  }
  return [...edges.values()];
}

/**
 * A few peers stand on a ring. Many fill a disc, as the seeds of a sunflower do,
 * around the first.
 * @type {(i: number, count: number, reach: Point) => Point}
 */
function place(i, count, reach) {
  const ring = count <= mostOnRing;
  const angle = ring ? (2 * Math.PI * i) / count : i * goldenAngle;
  const out = count === 1 || (!ring && i === 0) ? 0 : ring ? 1 : Math.sqrt((i + 3) / (count + 3));
  return { x: Math.round(reach.x * out * Math.sin(angle)), y: Math.round(-reach.y * out * Math.cos(angle)) };
}

/**
 * A relayed link bends towards its relay.
 * @type {(edge: Edge, places: Map<string, Point>) => string}
 */
function course(edge, places) {
  const [a, b, relay] = [edge.from, edge.to, edge.relay ?? ""].map((id) => places.get(id));
  if (!a || !b) return "";
  return `M${a.x} ${a.y}` + (relay ? `Q${relay.x} ${relay.y} ${b.x} ${b.y}` : `L${b.x} ${b.y}`);
}

/**
 * Cuts a name to the part in which it differs from the one that is most like it.
 * @type {(name: string, all: string[], letters: number) => string}
 */
function shorten(name, all, letters) {
  const own = [...name];
  if (own.length <= letters) return name;
  const shared = Math.max(0, ...all.filter((other) => other !== name).map((other) => {
    const theirs = [...other];
    const differs = own.findIndex((c, i) => c !== theirs[i]);
    return differs < 0 ? own.length - 1 : differs;
  }));
  if (shared < letters - 1) return own.slice(0, letters - 1).join("") + "…";
  const head = own.slice(0, 3).join("") + "…";
  const from = Math.min(shared - 1, own.length - (letters - 4));
  return from + letters - 4 < own.length ? head + own.slice(from, from + letters - 5).join("") + "…" : head + own.slice(from).join("");
}

/**
 * Names a peer of the ring: beside it where there is room, else above or below.
 * @type {(name: string, at: Point, radius: number, beside: boolean) => Element}
 */
function label(text, at, radius, beside) {
  const side = beside ? Math.sign(at.x) : 0;
  return svg("text", {
    x: side * (radius + 7),
    y: side ? 4 + at.y / 22 : at.y > 0 ? radius + 18 : -radius - 9,
    "text-anchor": ["end", "middle", "start"][side + 1],
  }, text);
}

/**
 * @param {Member[]} all
 * @param {Edge[]} edges
 * @param {string} selected
 * @param {number} width in pixels
 */
export function graph(all, edges, selected, width) {
  const members = [...all.filter((m) => m.local), ...all.filter((m) => !m.local && m.state !== "left")];
  const count = members.length;
  const ring = count <= mostOnRing;
  const height = Math.min(360, width);
  const wide = width >= 440;
  const labelled = count <= (wide ? 20 : 10);
  const reach = ring ? { x: Math.min(200, width / 2 - (wide ? 110 : 40)), y: height / 2 - 38 } : { x: width / 2 - 12, y: height / 2 - 12 };
  const radius = ring ? Math.max(6, Math.min(13, 130 / count)) : Math.max(2, Math.min(7, 0.5 * Math.sqrt((reach.x * reach.y) / count)));
  const places = new Map(members.map((m, i) => [m.id, place(i, count, reach)]));

  const touches = (/** @type {Edge} */ e) => e.from === selected || e.to === selected;
  /** @type {(kind: string, pick: (e: Edge) => boolean) => Element} */
  const strokes = (kind, pick) => svg("path", { class: `link ${kind}`, d: edges.filter(pick).map((e) => course(e, places)).join("") });
  const faint = selected || (ring && edges.length > 45) ? "faint" : "";
  const linked = new Set(edges.filter((e) => !selected || touches(e)).flatMap((e) => [e.from, e.to]));

  const nodes = members.map((m) => {
    const at = /** @type {Point} */ (places.get(m.id));
    const marked = m.local || m.id === selected;
    const size = Math.max(radius, marked ? 6 : m.state === "alive" ? 0 : 4);
    const pale = !ring && !marked && m.state === "alive" && !linked.has(m.id);
    return svg("g", { class: `node ${m.state}${pale ? " pale" : ""}`, transform: `translate(${at.x} ${at.y})`, "data-peer": m.id },
      svg("title", {}, `${m.name}: ${m.state}`),
      svg("circle", { class: m.id === selected ? "halo selected" : m.local ? "halo local" : "halo", r: size + 4 }),
      shape(m.state, size),
      ring && (marked || labelled) && label(shorten(m.name, members.map((other) => other.name), wide ? 12 : 10), at, size, wide));
  });
  return svg("svg", {
    viewBox: `${-width / 2} ${-height / 2} ${width} ${height}`, height, role: "img",
    "aria-label": `${counted(count, "peer")} and ${counted(edges.length, "link")}. The table of peers tells the same in words.`,
  },
  strokes(`direct ${faint}`, (e) => !e.relayed && !touches(e)),
  strokes("relayed", (e) => e.relayed && !touches(e)),
  strokes("direct chosen", (e) => !e.relayed && touches(e)),
  strokes("relayed chosen", (e) => e.relayed && touches(e)),
  nodes);
}

/**
 * States differ in shape as well as in colour.
 * @type {(state: string, r: number) => Element}
 */
function shape(state, r) {
  if (state === "alive") return svg("circle", { class: "dot", r });
  if (state === "transit") return svg("path", { class: "dot", d: `M0 ${-1.2 * r}L${1.2 * r} ${r}H${-1.2 * r}Z` });
  return svg("path", { class: "dot", d: `M${-r} ${-r}H${r}V${r}H${-r}Z` });
}
