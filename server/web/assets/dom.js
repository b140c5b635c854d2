// @ts-check
// Building and updating the page. Text only ever becomes text nodes.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | false | undefined>} Attributes */

/**
 * Shows control characters as escapes, as the command line does: a name must not
 * turn the text around it backwards.
 * @param {string} text
 */
export function plain(text) {
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (c) => "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0"));
}

/**
 * @param {Element} element
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  for (const child of children.flat()) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(plain(String(child)));
  }
  return element;
}

/** @type {(tag: string, attributes?: Attributes, ...children: (Child | Child[])[]) => Element} */
export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {typeof html} */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Gives an element new content by changing only what differs, which keeps the
 * visitor's selection and scrolling. The focus follows its element's id.
 * @param {string} id
 * @param {(Child | Child[])[]} children
 */
export function show(id, ...children) {
  const focused = document.activeElement?.id;
  match(byId(id), fill(document.createElement("div"), {}, children));
  if (focused && document.activeElement?.id !== focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

/**
 * @param {Element} present
 * @param {Element} wanted
 */
function match(present, wanted) {
  const old = [...present.childNodes];
  const fresh = [...wanted.childNodes];
  fresh.forEach((node, i) => {
    const before = old[i];
    if (!before) {
      present.append(node);
    } else if (before.nodeName !== node.nodeName) {
      before.replaceWith(node);
    } else if (before instanceof Element && node instanceof Element) {
      for (const name of before.getAttributeNames()) if (!node.hasAttribute(name)) before.removeAttribute(name);
      for (const { name, value } of node.attributes) if (before.getAttribute(name) !== value) before.setAttribute(name, value);
      match(before, node);
    } else if (before.nodeValue !== node.nodeValue) {
      before.nodeValue = node.nodeValue;
    }
  });
  for (const extra of old.slice(fresh.length)) extra.remove();
}

/** @type {(count: number, one: string, many?: string) => string} */
export const counted = (count, one, many = one + "s") => `${count} ${count === 1 ? one : many}`;

/** @param {number} ms */
export function span(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  if (seconds < 100) return `${seconds} s`;
  if (seconds < 100 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} d`;
}

/** @param {number} ms */
export const duration = (ms) => (ms < 1000 ? `${ms.toFixed(ms < 10 && ms % 1 ? 1 : 0)} ms` : span(ms));

/** @type {(state: string, text?: string) => Element} */
export const badge = (state, text = state) => html("span", { class: `state ${state}` }, text);

/** @param {string[]} pairs */
export const tags = (pairs) => pairs.map((pair) => html("span", { class: "tag" }, pair));

/**
 * Sets what is in `backticks` as code.
 * @param {string} text
 */
export const prose = (text) => text.split("`").map((part, i) => (i % 2 ? html("code", {}, part) : part));
