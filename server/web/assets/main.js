// @ts-check
// Ties the peer's views to the sections, and the visitor's actions to both.

/** @import { Findings, Links, Network, Traffic } from "./data.js" */
import { addressOf, choose, chosen, chosenSection, onNavigation } from "./address.js";
import { Feed, ago, ask, setClock, updates } from "./data.js";
import { badge, byId, counted, html, plain, show } from "./dom.js";
import { edgesOf, graph } from "./graph.js";
import { List } from "./list.js";
import { findingList, problemsIn, summary } from "./overview.js";
import { currentPage, pageOf, peersTable, stateWords } from "./peers.js";
import { plots } from "./traffic.js";

let due = false;

/** Draws once, however many answers arrive together. A timer, unlike a frame, also comes while the page is out of sight. */
function redraw() {
  if (!due) setTimeout(draw, 30);
  due = true;
}

/** @type {Feed<Network>} */
const network = new Feed(async () => {
  const answer = await ask("network");
  setClock(answer.now);
  return answer;
}, redraw, 4000);
const members = () => network.value?.members ?? [];

/** @type {Feed<Findings>} */
const findings = new Feed(() => ask("findings"), redraw);
/** @type {Feed<Links>} */
const links = new Feed(async () => {
  const [told, peer] = [await ask("links"), chosen("peer")];
  return !told || !peer || peer in told ? told : { ...told, ...(await ask("peer-links", [["peer", peer]])) };
}, redraw);
/** @type {Feed<Record<string, string>>} */
const history = new Feed(() => ask("history", currentPage(members()).rows.map((m) => ["peer", m.id])), redraw);
/** @type {Feed<Traffic[]>} */
const traffic = new Feed(() => ask("traffic"), redraw);
const lists = Object.fromEntries([...document.querySelectorAll("[data-list]")].map((s) => [s.id, new List(/** @type {HTMLElement} */ (s), redraw)]));

function draw() {
  due = false;
  const old = updates.paused || network.isOld();
  drawStatus(old);
  if (document.hidden) return;
  byId("findings").classList.toggle("stale", findings.isOld());
  show("findings-age", findings.value && `checked ${ago(findings.value.at)}`);
  show("findings-body", findingList(findings));
  show("sections", ["groups", "peers", "resources", "tasks", "traffic", "schedules", "workers", "locks", "forwards", "guests"]
    .map((id) => html("a", { id: `to-${id}`, href: addressOf(id) }, id[0].toUpperCase() + id.slice(1))));
  for (const list of Object.values(lists)) list.draw(old);
  show("traffic-problem", !old && traffic.problem);
  show("traffic-body", traffic.value && plots(traffic.value));
  if (network.value) drawNetwork(network.value);
}

/** @param {boolean} old */
function drawStatus(old) {
  const problems = problemsIn(findings.value).length;
  const known = findings.value && !findings.isOld();
  const [tone, state] = updates.paused ? ["idle", "paused"] : old ? ["bad", "not live"]
    : problems ? ["bad", counted(problems, "problem")] : known ? ["good", "live"] : ["idle", "checking"];
  const self = members().find((m) => m.local)?.name;
  document.title = plain([(old || problems) && `(${state})`, self && `${self} ·`, "Kith"].filter(Boolean).join(" "));
  document.body.classList.toggle("stale", old);
  show("liveness", html("a", { href: addressOf("findings") }, badge(tone, state)));
  show("pause", updates.paused ? "Resume" : "Pause");
  const why = updates.paused ? "Paused." : `Cannot update: ${network.problem || "the peer does not answer"}.`;
  const asOf = network.value && ` All on this page is from ${new Date(network.value.now).toLocaleTimeString()}, ${ago(network.value.now)}.`;
  show("staleness", old && [why, asOf]);
  show("whose", self && ["as seen by ", html("strong", {}, self), ` (${network.value?.role})`]);
}

/** @param {Network} answer */
function drawNetwork(answer) {
  const selected = members().find((m) => m.id === chosen("peer"));
  const told = links.problem ? {} : (links.value ?? {});
  const edges = edgesOf(members(), told);
  const telling = members().filter((m) => m.local || told[m.id]).length;
  const alive = members().filter((m) => m.state === "alive").length;
  show("version", `Kith ${answer.version}`);
  show("summary", summary(answer, lists.groups.feed, lists.tasks.feed));
  show("graph", graph(members(), edges, selected?.id ?? "", byId("graph").clientWidth));
  show("graph-note", selected
    ? [html("a", { href: addressOf("peers") }, selected.name), ` is ${stateWords(selected)}, with ${counted(edges.filter((e) => e.from === selected.id || e.to === selected.id).length, "known link")}.`]
    : `The ring marks this peer. ${telling < alive ? `Links are those of ${telling} of ${alive} peers; pick another to see its own.` : "Pick a peer to see its links."}`);
  show("peers-body", peersTable(members(), history.value ?? {}, edges));
}

const searchBoxes = /** @type {HTMLInputElement[]} */ ([...document.querySelectorAll("[data-search]")]);

/** @type {Record<string, number>} */
const typing = {};

/** @param {string} id of a section whose search has changed */
function searchChanged(id) {
  clearTimeout(typing[id]);
  typing[id] = setTimeout(() => (id === "peers" ? history.refresh() : lists[id].feed.restart()), 200);
  redraw();
}

/** Makes the page show what its address says. */
function follow() {
  for (const box of searchBoxes) {
    const id = box.dataset.search ?? "";
    if (box.value !== chosen(id)) searchChanged(id);
    box.value = chosen(id);
  }
  draw();
  document.getElementById(chosenSection())?.scrollIntoView();
}

for (const box of searchBoxes) {
  const id = box.dataset.search ?? "";
  box.addEventListener("input", () => {
    choose({ [id]: box.value, ...(id === "peers" && { page: 0 }) }, id);
    searchChanged(id);
  });
}

document.addEventListener("click", (event) => {
  const target = event.target instanceof Element && event.target.closest("[data-peer], [data-sort], [data-turn], [data-open]");
  if (!(target instanceof HTMLElement || target instanceof SVGElement)) return;
  const { peer, sort, turn, open } = target.dataset;
  if (open) {
    choose({ open: chosen("open") !== open && open }, "tasks");
  } else if (peer) {
    if (target instanceof SVGElement) choose({ peers: (/** @type {HTMLInputElement} */ (byId("peers-search")).value = "") });
    choose({ peer: chosen("peer") !== peer && peer, page: pageOf(members(), peer) }, "peers");
    links.refresh();
  } else if (sort) {
    choose({ reversed: (chosen("sort") || "State") === sort && !chosen("reversed"), sort, page: 0 }, "peers");
  } else {
    choose({ page: Math.max(0, currentPage(members()).page + Number(turn)) }, "peers");
  }
  history.refresh();
  redraw();
});

document.addEventListener("keydown", (event) => {
  if (event.target instanceof HTMLInputElement || event.ctrlKey || event.metaKey) return;
  if (event.key === "/") {
    event.preventDefault();
    byId("peers-search").focus();
  } else if (event.key === "Escape") {
    choose({ peer: "", open: "" });
    redraw();
  }
});

byId("pause").addEventListener("click", () => {
  updates.paused = !updates.paused;
  redraw();
});

addEventListener("resize", redraw);
document.addEventListener("visibilitychange", redraw);
onNavigation(follow);
setInterval(redraw, 1000); // ages go on when answers do not

for (const box of searchBoxes) box.value = chosen(box.dataset.search ?? "");
// What asks every peer is asked less often in a large network.
const near = () => 2000;
const far = () => 3000 + 30 * members().length;
const first = Promise.all(Object.entries(lists).map(([id, { feed }]) => feed.follow(["resources", "workers", "forwards"].includes(id) ? far : near)));
findings.follow(far, { outOfSight: true });
links.follow(() => 5000);
traffic.follow(() => 2500);
await network.follow(() => 1000 + 4 * members().length, { outOfSight: true }); // history is asked for by peer
history.follow(() => 2500);
await Promise.race([first, new Promise((resume) => setTimeout(resume, 1000))]); // until the sections have their heights
follow();
