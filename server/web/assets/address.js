// @ts-check
// What the visitor has chosen. It is kept in the page's address, as #SECTION?KEY=VALUE, so that every view can be passed on.

const parse = () => {
  const [section, ...query] = location.hash.slice(1).split("?");
  return { section, choices: new URLSearchParams(query.join("?")) };
};
let current = parse();

/** @param {string} key */
export const chosen = (key) => current.choices.get(key) ?? "";

export const chosenSection = () => current.section;

/** @param {string} section */
export const addressOf = (section) => `#${section}${current.choices.size ? "?" : ""}${current.choices}`;

/**
 * @param {Record<string, string | number | boolean>} changes what is empty, 0 or false is left out
 * @param {string} section
 */
export function choose(changes, section = current.section) {
  for (const [key, value] of Object.entries(changes)) {
    if (value) current.choices.set(key, String(value));
    else current.choices.delete(key);
  }
  current.section = section;
  history.replaceState(null, "", addressOf(section));
}

/** @param {() => void} changed is called when the visitor follows a link, or goes back */
export function onNavigation(changed) {
  addEventListener("hashchange", () => {
    current = parse();
    changed();
  });
}
