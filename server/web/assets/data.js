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
/** @typedef {{now: string, version: string, role: string, load: number, members: Member[]}} Network */
/** @typedef {{peer_id: string, path: string, relay_id?: string}} Link */
/** @typedef {Record<string, Link[]>} Links by the ID of the peer that told of them */
/** @typedef {{tone: string, text: string}} Mark */
/**
 * @typedef {object} Row
 * @property {string} title
 * @property {string} [note]
 * @property {Mark} [status]
 * @property {Mark[]} [marks]
 * @property {string[]} [tags]
 * @property {string} [facts]
 * @property {string} [reason]
 * @property {string} [when]
 * @property {string} [at]
 * @property {string} [key]
 * @property {Row[]} [parts]
 * @property {number} [part_count]
 */
/** @typedef {{at: string, rows: Row[], total: number, matched: number, gaps?: string[], counts?: Record<string, number>}} Panel */
/** @typedef {{at: string, findings: {severity: string, text: string, advice: string, since?: string}[]}} Findings */
/** @typedef {{at: string, rate: number, failed: number, mean: number, slow: number}} Traffic */

import { span } from "./dom.js";

let clockAhead = 0;

/** @param {string} now the peer's time, by which ages are told, since a visitor's clock may be wrong */
export function setClock(now) {
  clockAhead = Date.parse(now) - Date.now();
}

/** @param {string} time */
export const msSince = (time) => Date.now() + clockAhead - Date.parse(time);

/** @param {string | undefined} time */
export const ago = (time) => (!time ? "never" : msSince(time) < -1000 ? `in ${span(-msSince(time))}` : `${span(msSince(time))} ago`);

/**
 * @param {string} view
 * @param {string[][]} query
 * @returns {Promise<any>} undefined if the peer has no answer yet
 */
export async function ask(view, query = []) {
  // A page that was opened as user:password@host may not fetch relative addresses.
  const url = new URL(`data/${view}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(10_000) }).catch(() => {
    throw new Error("the peer does not answer");
  });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.status === 202 ? undefined : response.json();
}

/** @param {unknown} error */
const messageOf = (error) => (error instanceof Error ? error.message : String(error));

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
  /** The peer had no answer yet, and keeps the one to come for less than a long pause. */
  #pending = false;
  /** By when the next answer should have come. */
  #due = Infinity;

  /**
   * @param {() => Promise<T | undefined>} load
   * @param {() => void} changed
   * @param {number} patience how long an answer may take, in milliseconds
   */
  constructor(load, changed, patience = 10_000) {
    this.load = load;
    this.changed = changed;
    this.patience = patience;
  }

  isOld() {
    return this.problem !== "" || Date.now() > this.#due;
  }

  async refresh() {
    const turn = ++this.#asked;
    this.#due = Math.min(this.#due, Date.now() + this.patience);
    const outcome = await this.load().then(
      (value) => value && { value, problem: "" },
      (error) => ({ problem: messageOf(error) }),
    );
    this.#pending = !outcome;
    if (turn === this.#asked && outcome) {
      Object.assign(this, outcome);
      this.#due = Infinity;
      this.changed();
    }
  }

  /** Asks a new question, which the last answer must not seem to answer. */
  async restart() {
    const before = this.value;
    await this.refresh();
    if (this.value === before) this.value = undefined;
  }

  /**
   * Asks again and again, and resolves after the first time. A page that is paused costs the peer
   * nothing, and one that is out of sight only what its title needs.
   * @param {() => number} pause in milliseconds
   * @param {{outOfSight?: boolean}} options
   * @returns {Promise<void>}
   */
  follow(pause, { outOfSight = false } = {}) {
    return new Promise(async (answered) => {
      for (let last = -Infinity; ; await new Promise((resume) => setTimeout(resume, 250))) {
        const wanted = !updates.paused && (!document.hidden || outOfSight);
        const waited = Date.now() - last;
        if (wanted && waited >= (document.hidden ? 15_000 : this.value && !this.#pending ? pause() : Math.min(pause(), 1000))) {
          if (waited > 60_000 && this.value) this.#due = 0; // after a rest, what it has is old
          await this.refresh();
          // Out of sight a timer may take a minute. Each of these waits a while at the peer.
          for (let tries = 0; this.#pending && document.hidden && outOfSight && tries < 25; tries++) await this.refresh();
          last = Date.now();
          answered();
        }
      }
    });
  }
}
