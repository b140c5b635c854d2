// @ts-check
// Ties the peer's views to the panels, and the visitor's actions to both.

/** @import { Groups, Job, Links, Network, Resources, Tasks } from "./data.js" */
import { Feed, ago, ask, messageOf, setClock, updates } from "./data.js";
import { badge, byId, counted, html, plain, show } from "./dom.js";
import { edgesOf, graph } from "./graph.js";
import { eventList, groupList, jobList, resourceList, summary } from "./lists.js";
import { choice, currentPage, peersTable, turnToSelected } from "./peers.js";

/** @type {Set<() => void>} */
const due = new Set();

/**
 * Returns a function that has these parts drawn at the next frame: once, however
 * many answers arrive together.
 * @param {(() => void)[]} parts
 */
const drawing = (...parts) => () => {
  if (!due.size) {
    requestAnimationFrame(() => {
      const now = [...due];
      due.clear();
      for (const draw of now) draw();
    });
  }
  for (const part of parts) due.add(part);
};

const redraw = drawing(drawStatus, drawNetwork, drawGraph, drawPeers, drawGroups, drawResources, drawTasks);

/** @type {Feed<Network>} */
const network = new Feed(async () => {
  const answer = await ask("network");
  setClock(answer.now);
  return answer;
}, redraw);
const members = () => network.value?.members ?? [];

/** @type {Feed<Links>} */
const links = new Feed(async () => {
  const told = await ask("links");
  return !choice.selected || choice.selected in told ? told : { ...told, ...(await ask("peer-links", [["peer", choice.selected]])) };
}, redraw);
/** @type {Feed<Record<string, string>>} */
const history = new Feed(() => ask("history", currentPage(members()).rows.map((m) => ["peer", m.id])), drawing(drawPeers));
/** @type {Feed<Groups>} */
const groups = new Feed(() => ask("groups"), drawing(drawGroups));
/** @type {Feed<Tasks>} */
const tasks = new Feed(() => ask("tasks"), drawing(drawTasks));
/** @type {Feed<Job[]>} */
const computations = new Feed(() => ask("computations"), drawing(drawTasks));
/** @type {Feed<Resources>} */
const resources = new Feed(() => ask("resources"), drawing(drawResources));

/**
 * A search may ask every peer, so it runs only when the visitor says so.
 * @type {{found?: Resources, problem?: string} | undefined}
 */
let search;

function drawStatus() {
  show("liveness", updates.paused ? badge("idle", "paused") : network.problem ? badge("bad", "not live") : network.value && badge("good", "live"));
  show("pause", updates.paused ? "Resume" : "Pause");
  const asOf = network.value && ` This is how things stood at ${new Date(network.value.now).toLocaleTimeString()}.`;
  show("network-problem", network.problem && [`Cannot update: ${network.problem}.`, asOf]);
}

function drawNetwork() {
  if (!network.value) return;
  const { role, version, events } = network.value;
  const self = members().find((m) => m.local)?.name ?? "";
  document.title = `${plain(self)} · Kith`;
  show("whose", "as seen by ", html("strong", {}, self), ` (${role})`);
  show("version", `Kith ${version}`);
  show("summary", summary(network.value, groups.value?.groups, tasks.problem ? undefined : tasks.value));
  show("events-body", eventList(events));
}

const knownEdges = () => edgesOf(members(), links.value ?? {});

function drawGraph() {
  if (!network.value) return;
  const selected = members().find((m) => m.id === choice.selected);
  const edges = knownEdges();
  show("graph", graph(members(), edges, selected?.id ?? "", byId("graph").clientWidth));
  const told = members().filter((m) => m.local || links.value?.[m.id]).length;
  const alive = members().filter((m) => m.state === "alive").length;
  show("graph-note", selected
    ? [html("a", { href: "#peers" }, selected.name), ` is ${selected.state}, with ${counted(edges.filter((e) => e.from === selected.id || e.to === selected.id).length, "known link")}.`]
    : `The ring marks this peer. ${told < alive ? `Links are those of ${told} of ${alive} peers; pick another to see its own.` : "Pick a peer to see its links."}`);
}

function drawPeers() {
  if (network.value) show("peers-body", peersTable(members(), history.value ?? {}, knownEdges()));
}

/** @param {{problem: string}} feed */
const ownProblem = (feed) => !network.problem && feed.problem && `Cannot update: ${feed.problem}`;

function drawGroups() {
  show("groups-problem", ownProblem(groups));
  show("groups-age", groups.value && `checked ${ago(groups.value.at)}`);
  show("groups-body", groups.value && groupList(groups.value.groups));
}

function drawResources() {
  const shown = search ? search.found : resources.value;
  const count = shown?.resources.length ?? 0;
  // An expression's error points at the place, in lines of its own.
  show("find-problem", search?.problem?.split("\n").map((line) => html("div", {}, line)));
  if (!search) {
    show("resources-note", `${shown?.more ? `The first ${count} of those` : "Those"} that this peer has heard of. Find asks the others too.`);
  } else if (shown) {
    const unheard = shown.unheard > 0 && ` ${counted(shown.unheard, "peer")} did not answer.`;
    show("resources-note", `${shown.more ? "The first " : ""}${counted(count, "match", "matches")}${count > 1 ? ", best first" : ""}.`, unheard);
  } else {
    show("resources-note", !search.problem && "Searching…");
  }
  show("resources-body", shown && resourceList(shown.resources, search ? "" : "None yet. Try peer resource add."));
}

function drawTasks() {
  const counts = Object.entries(tasks.value?.counts ?? {}).map(([state, count]) => `${count} ${state}`);
  show("tasks-problem", ownProblem(tasks));
  show("tasks-age", tasks.value && `checked ${ago(tasks.value.at)}`);
  show("tasks-note", counts.length > 0 && `Tasks of the last day: ${counts.join(", ")}.`);
  show("tasks-body", jobList([...(tasks.value?.jobs ?? []), ...(computations.value ?? [])]));
}

const filter = /** @type {HTMLInputElement} */ (byId("filter"));
const expression = /** @type {HTMLInputElement} */ (byId("expression"));

function rowsChanged() {
  drawing(drawPeers)();
  history.refresh();
}

document.addEventListener("click", (event) => {
  const target = event.target instanceof Element && event.target.closest("[data-peer], [data-sort], [data-turn]");
  if (!(target instanceof HTMLElement || target instanceof SVGElement)) return;
  const { peer, sort, turn } = target.dataset;
  if (peer) {
    choice.selected = choice.selected === peer ? "" : peer;
    if (target instanceof SVGElement) choice.filter = filter.value = "";
    turnToSelected(members());
    redraw();
    links.refresh();
  } else if (sort) {
    Object.assign(choice, { reversed: choice.sort === sort && !choice.reversed, sort, page: 0 });
  } else {
    choice.page += Number(turn);
  }
  rowsChanged();
});

document.addEventListener("keydown", (event) => {
  if (event.target instanceof HTMLInputElement || event.ctrlKey || event.metaKey) return;
  if (event.key === "/") {
    event.preventDefault();
    filter.focus();
  } else if (event.key === "Escape") {
    choice.selected = "";
    redraw();
  }
});

filter.addEventListener("input", () => {
  Object.assign(choice, { filter: filter.value, page: 0 });
  rowsChanged();
});

byId("find").addEventListener("submit", async (event) => {
  event.preventDefault();
  /** @type {typeof search} */
  const mine = (search = expression.value.trim() ? {} : undefined);
  redraw();
  if (!mine) return;
  try {
    mine.found = await ask("find", [["expr", expression.value]]);
  } catch (error) {
    mine.problem = messageOf(error);
  }
  redraw();
});

expression.addEventListener("input", () => {
  if (!expression.value) search = undefined;
  drawing(drawResources)();
});

byId("pause").addEventListener("click", () => {
  updates.paused = !updates.paused;
  redraw();
});

addEventListener("resize", redraw);

for (const feed of [groups, tasks, computations, resources]) feed.follow(() => 2000);
links.follow(() => 5000);
await network.refresh(); // history is asked for by peer
history.follow(() => 2500);
network.follow(() => 1000 + 4 * members().length);
