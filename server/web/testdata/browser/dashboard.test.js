// Drives the dashboards of made-up networks that TestInBrowser serves. With
// SCREENSHOTS set to a folder, it saves pictures there.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, test } from "node:test";
import axe from "axe-core";
import { chromium } from "playwright-core";

const { SMALL, LARGE, GUARDED, PASSWORD, SCREENSHOTS, CHROMIUM } = process.env;
const browser = await chromium.launch({
  executablePath: CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
  timeout: 120_000,
});
after(() => browser.close());

/** Opens a page, and fails the test if that logs an error or calls another site. */
async function open(t, url, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, ...options });
  const faults = [];
  page.setDefaultTimeout(90_000);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (m) => m.type() === "error" && !m.text().startsWith("Failed to load resource") && faults.push(m.text()));
  page.on("request", (r) => new URL(r.url()).host !== new URL(url).host && faults.push(r.url()));
  t.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  for (const part of ["#peers td", "#groups li", "#events li", "#resources li", "#tasks li"]) await page.locator(part).first().waitFor();
  return page;
}

const sees = (page, panel, text) => page.locator(panel).getByText(text).first().waitFor();
const focused = (page) => page.evaluate(() => document.activeElement.id);

async function tabTo(page, id) {
  for (let i = 0; i < 80 && !(await focused(page)).startsWith(id); i++) await page.keyboard.press("Tab");
  assert.match(await focused(page), new RegExp(`^${id}`));
}

test("every panel shows its part, and names stay text", async (t) => {
  const page = await open(t, SMALL);
  await sees(page, "#summary", "6 of 8");
  await sees(page, "#groups", "can take 1 more failure");
  await sees(page, "#groups", "can take no failure");
  await sees(page, "#peers", "via attic-001");
  await sees(page, "#resources", "The first 50 of 102");
  await sees(page, "#calls", "attic-000 committed");
  await sees(page, "#summary", "296 succeeded");
  await sees(page, "#workers", "gpu: 3 of 4 in use");
  await sees(page, "#schedules", "1 of 2 running");
  await page.locator("#traffic .trace[d*=L]").first().waitFor({ state: "attached" });
  await page.locator(".link.relayed[d*=Q]").waitFor({ state: "attached" });
  await page.locator("#peers .trace[d*=H]").first().waitFor({ state: "attached" });
  await page.locator("#peers td button", { hasText: "<img" }).click();
  for (const panel of ["#graph-note", ".details", "#groups", "#events", "#resources", "#tasks", "#findings", "#calls", "#schedules", "#workers", "#locks", "#forwards", "#guests"]) await sees(page, panel, "<b>\\u001b[2J\\u202eevil");
  assert.equal(await page.locator("main img, main b").count(), 0);
  assert.equal(await page.title(), "(1 problem) attic-000 · Kith");
});

test("500 peers can be browsed by keyboard, while the page updates", async (t) => {
  const page = await open(t, LARGE);
  assert.equal(await page.locator(".node").count(), 500);
  await tabTo(page, "page-Next");
  await page.keyboard.press("Enter");
  await sees(page, "#peers", "21–40 of 500 peers");
  await page.keyboard.press("/");
  await page.keyboard.type("shed-49");
  await page.waitForFunction(() => document.querySelectorAll("#peers tbody tr").length === 10);
  await tabTo(page, "sort-Name");
  await page.keyboard.press("Enter");
  await page.locator("th.name[aria-sort]").waitFor();
  await tabTo(page, "peer-");
  const chosen = await focused(page);
  await page.keyboard.press("Space");
  await sees(page, ".details", "shed-493"); // a link that only the chosen peer knows of
  for (let i = 0; i < 2; i++) await page.waitForResponse(/data\/network/);
  assert.equal(await focused(page), chosen);
  await page.keyboard.press("Escape");
  await page.locator(".details").waitFor({ state: "detached" });

  await tabTo(page, "resources-search");
  await page.keyboard.type('attrs.kind == "gpu"');
  await sees(page, "#resources", "vram_gb=80");
  await sees(page, "#resources", "No whole answer came from shed-009");
  await page.keyboard.type(" <b>");
  await sees(page, "#resources-problem", '"gpu" <b>');
  await page.locator("#resources li").waitFor({ state: "detached" });
});

test("every view has an address", async (t) => {
  const page = await open(t, LARGE);
  await page.locator("#resources-search").fill("lang=en");
  await page.getByRole("button", { name: "1 failure" }).click();
  await page.locator("#page-Next").click();
  await page.locator("#peers td button").first().click();
  const name = await page.locator(".details dd").first().textContent();
  const again = await open(t, page.url());
  await sees(again, ".details", name);
  await sees(again, "#peers", "21–40 of 500 peers");
  await sees(again, "#resources", "port 8080");
  await sees(again, "#tasks .parts", "task b-008");
});

test("a peer picked in the graph is opened in the table", async (t) => {
  const page = await open(t, LARGE);
  await page.locator(".node").nth(300).click();
  await sees(page, ".details", "lab-300");
});

test("it follows changes, and says when it cannot", async (t) => {
  const page = await open(t, SMALL);
  await page.route("**/data/network?*", (route) => route.abort());
  await sees(page, "#staleness", "the peer does not answer");
  await sees(page, "#liveness", "not live");
  await sees(page, "#summary", "6 of 8");
  await page.route("**/data/network?*", async (route) => {
    const json = await (await fetch(route.request().url())).json();
    json.members[1].state = "dead";
    await route.fulfill({ json });
  });
  await sees(page, "#summary", "5 of 8");
  assert.equal(await page.locator("#staleness").isVisible(), false);
});

test("a tab out of sight counts the problems, though the peer is slow to find them", async (t) => {
  const page = await open(t, SMALL);
  await sees(page, "#liveness", "1 problem");
  // As the peer does after a long pause: the first request only sets it looking.
  let last = 0;
  await page.evaluate(() => Object.defineProperty(document, "hidden", { value: true }));
  await page.route("**/data/findings?*", async (route) => {
    const now = await page.evaluate(() => Date.now());
    const ready = now - last < 12_000;
    last = now;
    const findings = ["one", "two"].map((text) => ({ severity: "problem", text, advice: "" }));
    await route.fulfill(ready ? { json: { at: new Date().toISOString(), findings } } : { status: 202 });
  });
  await page.evaluate(() => {
    const now = Date.now;
    Date.now = () => now() + 15_000; // the first pause is over
  });
  await page.waitForFunction(() => document.title.startsWith("(2 problems)"), null, { polling: 50, timeout: 40_000 });
});

test("it works with the password in its address", async (t) => {
  await open(t, Object.assign(new URL(GUARDED), { username: "me", password: PASSWORD }).href);
});

for (const [size, url, width, colorScheme] of [
  ["small", SMALL, 1280, "light"], ["large", LARGE, 1280, "dark"], ["small", SMALL, 320, "dark"], ["large", LARGE, 390, "light"], ["small", SMALL, 800, "light"],
]) {
  test(`a ${size} network fits ${width} pixels and is accessible in ${colorScheme}`, async (t) => {
    const page = await open(t, url, { viewport: { width, height: 900 }, colorScheme, hasTouch: width < 500 });
    if (SCREENSHOTS) await page.screenshot({ path: `${SCREENSHOTS}/${size}-${width}-${colorScheme}-top.png` });
    await page.locator("#peers td button").nth(4).click();
    await page.locator(".details .trace[d*=H]").first().waitFor({ state: "attached" });
    await page.getByRole("button", { name: "Pause" }).click();
    if (SCREENSHOTS) await page.screenshot({ path: `${SCREENSHOTS}/${size}-${width}-${colorScheme}.png`, fullPage: true });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
    await page.evaluate(axe.source);
    const { violations } = await page.evaluate(() => window.axe.run({ preload: false }));
    assert.deepEqual(violations.map((v) => `${v.id}: ${v.nodes[0].html}`), []);
  });
}
