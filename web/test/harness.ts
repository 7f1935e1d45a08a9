import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { SUMMARISER_SYSTEM_PROMPT } from "../../src/compaction/summary-prompt.ts";
import { connect } from "../../src/gateway/client.ts";
import { getSignInLink, launchBrowser } from "../../test/support/browser.ts";
import { toJsonl } from "../../test/support/jsonl.ts";
import { createModelConfig, startModelServer } from "../../test/support/model-server.ts";
import { CLI_PATH, createEnvironment, createMessageSender, startServer, TOKEN } from "../../test/support/processes.ts";
import { createTempDirectory } from "../../test/support/scratch.ts";

const AXE_SOURCE = readFileSync(createRequire(import.meta.url).resolve("axe-core/axe.min.js"), "utf8");

let browser;
beforeAll(async () => {
  browser = await launchBrowser();
});
afterAll(() => browser.close());

/** Returns the state files of a main session with `messageCount` messages. */
export function createLongSessionFiles(messageCount) {
  const entries = Array.from({ length: messageCount }, (_, index) => ({
    ...{
      type: "message",
      id: `e${index}`,
      parentId: index > 0 ? `e${index - 1}` : null,
      timestamp: new Date().toISOString(),
    },
    message: {
      role: "user",
      content: index === 100 ? "The lantern is green." : `Line ${index}`,
      timestamp: Date.now(),
    },
  }));
  return {
    "agents/main/sessions/long.jsonl": toJsonl([{ type: "session", version: 3, id: "long" }, ...entries]),
    "agents/main/sessions/sessions.json": JSON.stringify({
      "agent:main:main": { sessionId: "long", updatedAt: Date.now() },
    }),
  };
}

/** Writes `deltas` as server-sent events and leaves the stream open. */
export function writeDeltas(response, ...deltas) {
  if (!response.headersSent) response.writeHead(200, { "content-type": "text/event-stream" });
  for (const delta of deltas) response.write(`data: ${JSON.stringify({ choices: [{ index: 0, delta }] })}\n\n`);
}

export function finishStream(response, finish_reason, ...deltas) {
  writeDeltas(response, ...deltas);
  response.end(`data: ${JSON.stringify({ choices: [{ index: 0, delta: {}, finish_reason }] })}\n\ndata: [DONE]\n\n`);
}

/** Starts the built gateway with a mock model and signs in. A page error or cross-origin request fails the test. */
export async function openPage({
  generateReply = ({ text }) => `re: ${text.slice(0, 40)}`,
  summary = "A summary.",
  config = {},
  files = {},
  isOffline = false,
} = {}) {
  const modelServer = await startModelServer((call) =>
    call.body.messages[0].content === SUMMARISER_SYSTEM_PROMPT ? summary : generateReply(call),
  );
  onTestFinished(modelServer.close);
  const settings = isOffline
    ? {}
    : createModelConfig(modelServer.baseUrl, 16_000, {
        models: { "offline/offline": {} },
        compaction: { memoryFlush: { enabled: false } },
      });
  const stateDirectory = createTempDirectory({ ...files, "tidemark.json": JSON.stringify({ ...settings, ...config }) });
  const startGateway = async (port = "0") => {
    const gatewayProcess = await startServer(
      [process.execPath, CLI_PATH, "gateway", "--port", port],
      createEnvironment(stateDirectory),
    );
    onTestFinished(() => gatewayProcess.stop("SIGKILL"));
    return gatewayProcess;
  };
  const server = await startGateway();
  const gateway = await connect(server.url, TOKEN);
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, locale: "en-GB" });
  const page = await context.newPage();
  page.setDefaultTimeout(10_000);
  const pageErrors = [];
  page.on("pageerror", (error) => pageErrors.push(error.message));
  page.on("console", (message) => /policy|trusted/i.test(message.text()) && pageErrors.push(message.text()));
  page.on("request", (request) => request.url().startsWith(server.url) || pageErrors.push(request.url()));
  onTestFinished(async () => {
    await context.close();
    expect(pageErrors).toEqual([]);
  });
  await page.goto(getSignInLink(server));
  await page.getByRole("heading", { name: "Sessions" }).waitFor();
  return {
    ...{ page, server, gateway, browser, sendMessage: createMessageSender(gateway) },
    restartGateway: () => startGateway(new URL(server.url).port),
    openView: (view, key = "agent:main:main") => page.goto(`${server.url}/#/${view}?key=${key}`),
    getButton: (name) => page.getByRole("button", { name, exact: true }),
    getMessageTexts: () => page.locator(".message :is(.bubble, .markdown)").allInnerTexts(),
    async submitMessage(text) {
      await page.getByRole("textbox", { name: "Message" }).fill(text);
      await page.keyboard.press("Enter");
    },
  };
}

/**
 * Asserts that there is no serious axe violation or horizontal overflow in either color scheme or viewport width. Saves
 * screenshots to the directory `SHOTS`, if that environment variable is set.
 */
export async function expectAccessible(page, name) {
  await page.evaluate(AXE_SOURCE);
  for (const [colorScheme, width] of [
    ["dark", 1280],
    ["dark", 390],
    ["light", 390],
    ["light", 1280],
  ]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });
    const { violations } = await page.evaluate("axe.run()");
    const seriousViolations = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
    expect(seriousViolations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`))).toEqual([]);
    const overflowCount = await page
      .locator("html, .scroll")
      .evaluateAll((elements) => elements.filter((element) => element.scrollWidth > element.clientWidth).length);
    if (process.env.SHOTS)
      await page.screenshot({ path: join(process.env.SHOTS, `${name}-${colorScheme}-${width}.png`) });
    expect(overflowCount, `${name} at ${width}`).toBe(0);
  }
}
