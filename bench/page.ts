import type { Page } from "playwright-core";
import { getSignInLink, launchBrowser } from "../test/support/browser.ts";
import type { Attachment, Server } from "../test/support/processes.ts";
import { writeStateFixture } from "./fixtures.ts";
import type { BenchmarkHarness } from "./harness.ts";
import { computePercentile, type Metrics, measureMedianMs, measureMs, printMetrics } from "./metrics.ts";

/** Scrolls up 100 pixels per frame, which loads earlier pages, and returns each frame's duration. */
const SCROLL_SCRIPT = `(async () => {
  const times = [];
  for (let last = await new Promise(requestAnimationFrame); times.length < 600; ) {
    document.querySelector(".conversation").scrollBy(0, -100);
    const now = await new Promise(requestAnimationFrame);
    times.push(now - last);
    last = now;
  }
  return times;
})()`;

export async function benchmarkPage(harness: BenchmarkHarness): Promise<void> {
  const stateDirectory = harness.createStateDirectory();
  writeStateFixture(stateDirectory, { megabytes: 200, sessionCount: 10_000 });
  const { server } = await harness.startTidemark(stateDirectory);
  await withTab(server, async (tab) => {
    const viewMetrics = await measureViewLoads(tab, server, "main");
    const frameDurationsMs: number[] = await tab.evaluate(SCROLL_SCRIPT);
    printMetrics("The page with 10,000 sessions and 200 MB", {
      ...viewMetrics,
      "A frame while scrolling, p50, ms": computePercentile(frameDurationsMs, 50),
      "A frame while scrolling, p99, ms": computePercentile(frameDurationsMs, 99),
      "Messages shown by then": await tab.locator(".message").count(),
      "A reply in 1,000 pieces, ms": await measureReplyMs(tab, server, 1000),
      "A reply in 100,000 pieces, ms": await measureReplyMs(tab, server, 100_000),
      "Fork, ms": await measureActionMs(tab, server, "Fork", () => waitUntil(tab, 'location.hash.includes("fork-")')),
      "Export, ms": await measureActionMs(tab, server, "Export", () => tab.waitForEvent("download")),
    });
  });
  await server.stop();
}

export async function withTab<T>(server: Server, callback: (tab: Page) => Promise<T>): Promise<T> {
  await using browser = await launchBrowser();
  const tab = await browser.newPage({ viewport: { width: 1280, height: 800 } });
  await tab.goto(getSignInLink(server));
  await tab.locator("td.name").first().waitFor();
  return await callback(tab);
}

/** Leaves `tab` on the conversation view. */
export async function measureViewLoads(tab: Page, { url }: Server, key: string): Promise<Metrics> {
  const viewSelectors = { sessions: "td.name", context: ".section", housekeeping: ".amount", conversation: ".message" };
  const metrics: Metrics = {};
  for (const [view, selector] of Object.entries(viewSelectors)) {
    metrics[`From a reload to the ${view} view, ms (at most 500)`] = await measureMedianMs(5, async (index) => {
      await tab.goto(`${url}/?${index}#/${view}?key=${key}`, { waitUntil: "commit" });
      await waitUntil(tab, `document.querySelector("${selector}")`);
    });
  }
  return metrics;
}

/** Measures from the Enter key press until the complete reply is rendered, in a new session. */
export async function measureReplyMs(
  tab: Page,
  { url }: Server,
  chunkCount: number,
  image?: Attachment,
): Promise<number> {
  const key = crypto.randomUUID();
  await tab.goto(`${url}/?${key}#/conversation?key=${key}`);
  if (image) {
    const file = { name: "photo.jpg", mimeType: image.mimeType, buffer: Buffer.from(image.content, "base64") };
    await tab.locator("input[type=file]").setInputFiles(file);
    await tab.locator(".attachment").waitFor();
  }
  await tab.getByRole("textbox", { name: "Message" }).fill(`Stream ${chunkCount}`);
  return measureMs(async () => {
    await tab.keyboard.press("Enter");
    await waitUntil(tab, `document.querySelector(".markdown")?.textContent.length > ${chunkCount * " tide".length}`);
  });
}

/** Measures from the click in the main session's menu until `waitForCompletion` resolves. */
async function measureActionMs(
  tab: Page,
  { url }: Server,
  name: string,
  waitForCompletion: () => Promise<unknown>,
): Promise<number> {
  await tab.goto(`${url}/?${name}#/conversation?key=main`);
  await tab
    .getByRole("button", { name: /^Actions for/ })
    .first()
    .click();
  return measureMs(() => Promise.all([waitForCompletion(), tab.getByRole("button", { name, exact: true }).click()]));
}

/** Polls on every animation frame, because Playwright's polling interval is too coarse. */
function waitUntil(tab: Page, condition: string): Promise<void> {
  return tab.evaluate(`(async () => { while (!(${condition})) await new Promise(requestAnimationFrame); })()`);
}
