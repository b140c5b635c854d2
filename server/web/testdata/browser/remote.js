// A browser that the tests with real peers steer: one JSON step a line on standard input,
// and for each a line that is empty, or says what went wrong.
import { execFileSync } from "node:child_process";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
  timeout: 120_000,
});
const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
const faults = [];
page.setDefaultTimeout(90_000);
page.on("pageerror", (error) => faults.push(error.message));

const textIs = (wanted) => ({ where, what }) => page.waitForFunction(
  ([where, what, wanted]) => new RegExp(what, "s").test(where === "title" ? document.title : [...document.querySelectorAll(where)].map((e) => e.textContent).join("\n")) === wanted,
  [where, what, wanted], { polling: 100 });

const steps = {
  open: async ({ what }) => {
    await page.goto("about:blank");
    await page.goto(what);
  },
  sees: textIs(true),
  lacks: textIs(false),
  type: ({ where, what }) => page.locator(where).fill(what),
  click: ({ where }) => page.locator(where).first().click(),
  scrollDown: () => page.evaluate(() => scrollTo(0, document.body.scrollHeight)),
  inSight: ({ where }) => page.waitForFunction((where) => {
    const { top, bottom, height } = document.querySelector(where).getBoundingClientRect();
    return height > 0 && top >= 0 && bottom <= innerHeight;
  }, where),
  noGreen: () => page.waitForFunction(() => {
    const grey = getComputedStyle(document.querySelector("#pause")).borderColor;
    return [...document.querySelectorAll(".state.good, .state.alive")].every((e) => getComputedStyle(e, "::before").backgroundColor === grey);
  }),
  picture: ({ what }) => process.env.SCREENSHOTS && page.screenshot({ path: `${process.env.SCREENSHOTS}/${what}.png`, fullPage: true }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const step = JSON.parse(line);
  try {
    await steps[step.do](step);
  } catch (error) {
    faults.push(error.message, `the page has: ${await page.locator(step.where || "body").allTextContents()}`);
  }
  console.log(faults.splice(0).join("; ").replaceAll("\n", " "));
}
await browser.close();
