// @ts-check
// What the peer tells, and asking it again and again.

/**
 * @typedef {object} Member
 * @property {string} id
 * @property {string} name
 * @property {string} state
 * @property {boolean} [local]
 * @property {string[]} labels
 * @property {number[]} arp availability, reliability, performance and score, in percent
 * @property {string} [path]
 * @property {string} [relay_id]
 * @property {number} [rtt_ms]
 * @property {string} [since]
 * @property {string} [updated]
 */
/** @typedef {{time: string, kind: string, peer: string, what: string}} NetworkEvent */
/** @typedef {{now: string, version: string, role: string, load: number, members: Member[], events: NetworkEvent[]}} Network */
/** @typedef {{peer_id: string, path: string, relay_id?: string}} Link */
/** @typedef {Record<string, Link[]>} Links by the ID of the peer that told of them */
/** @typedef {{peer: string, state: string}} Place */
/** @typedef {{name: string, quorum: string, consistency: string, read_only: boolean, margin: number, replicas: Place[]}} Group */
/** @typedef {{at: string, groups: Group[]}} Groups */
/** @typedef {{id?: string, name: string, object?: string, group?: string, state: string, threads: Place[], runs?: number, began: string, ended?: string}} Job */
/** @typedef {{at: string, counts: Record<string, number>, jobs: Job[]}} Tasks */
/** @typedef {{name: string, peer: string, port?: number, attrs: string[], updated: string}} Resource */
/** @typedef {{resources: Resource[], more: boolean, unheard: number}} Resources */

import { span } from "./dom.js";

let clockAhead = 0;

/** @param {string} now the peer's time, by which ages are told, since a visitor's clock may be wrong */
export function setClock(now) {
  clockAhead = Date.parse(now) - Date.now();
}

/** @param {string} time */
export const msSince = (time) => Date.now() + clockAhead - Date.parse(time);

/** @param {string | undefined} time */
export const ago = (time) => (time ? `${span(msSince(time))} ago` : "never");

/**
 * @param {string} view
 * @param {string[][]} query
 * @returns {Promise<any>}
 */
export async function ask(view, query = []) {
  // A page that was opened as user:password@host may not fetch relative addresses.
  const url = new URL(`data/${view}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(10_000) }).catch(() => {
    throw new Error("the peer does not answer");
  });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

export const updates = { paused: false };

/**
 * Feed holds the latest answer of one view, and keeps it when a later request fails.
 * @template T
 */
export class Feed {
  /** @type {T | undefined} */
  value;
  problem = "";
  #asked = 0;

  /**
   * @param {() => Promise<T>} load
   * @param {() => void} changed
   */
  constructor(load, changed) {
    this.load = load;
    this.changed = changed;
  }

  async refresh() {
    const turn = ++this.#asked;
    const outcome = await this.load().then(
      (value) => ({ value, problem: "" }),
      (error) => ({ problem: messageOf(error) }),
    );
    if (turn === this.#asked) {
      Object.assign(this, outcome);
      this.changed();
    }
  }

  /**
   * A page that is paused or out of sight costs the peer nothing.
   * @param {() => number} pause in milliseconds
   */
  async follow(pause) {
    for (;;) {
      const resting = document.hidden || updates.paused;
      if (!resting) await this.refresh();
      await new Promise((resume) => setTimeout(resume, resting ? 250 : pause()));
    }
  }
}
