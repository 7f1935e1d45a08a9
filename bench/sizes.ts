import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { rmSync, statfsSync } from "node:fs";
import type { Connection } from "../src/gateway/connection.ts";
import { createTidemark } from "../src/library/index.ts";
import { MB } from "../src/platform/limits.ts";
import { createModelConfig } from "../test/support/model-server.ts";
import { CLI_PATH, createEnvironment, createMessageSender, getReplyText } from "../test/support/processes.ts";
import { generateText, type StateSize, writeStateFixture } from "./fixtures.ts";
import type { BenchmarkHarness } from "./harness.ts";
import { HttpClient } from "./http-client.ts";
import {
  type Metrics,
  measureMedianMs,
  measureMs,
  measureRepeatedly,
  printMetricColumns,
  printMetrics,
} from "./metrics.ts";
import { SKIP_DELAY_INSTRUCTION } from "./mock-spec.ts";
import { measureViewLoads, withTab } from "./page.ts";
import { generateQuery, waitForIndex } from "./recall.ts";

/** A library conversation, because every interface can access one. */
const CONVERSATION_ID = "long";
const sessionKey = `agent:main:library:${CONVERSATION_ID}`;
let earlyEntryCount = 0;

/** Returns a different id on each call, because the location of an entry is cached after its first lookup. */
const getNextEarlyEntryId = (): string => `e${3 + 2 * earlyEntryCount++}`;

export async function benchmarkSizes(harness: BenchmarkHarness): Promise<void> {
  await measureStateSize(harness, "2 MB, 100 sessions", { megabytes: 2, sessionCount: 100 });
  await measureStateSize(harness, "2 GB, 100,000 sessions", { megabytes: 2048, sessionCount: 100_000 });
}

async function measureStateSize(harness: BenchmarkHarness, title: string, size: StateSize): Promise<void> {
  const stateDirectory = createLargeState(harness, size);
  const coldTarget = await harness.startTidemark(stateDirectory);
  const indexMs = await measureMs(() => waitForIndex(coldTarget));
  await coldTarget.server.stop();
  const { server, client, startMs, getRssMb } = await harness.startTidemark(stateDirectory);
  using http = new HttpClient(server.url);
  const columns: Record<string, Metrics> = {
    WebSocket: await measureMethods(client),
    // The turn is sent over HTTP, and its final event arrives over WebSocket.
    HTTP: await measureMethods({ ...client, call: http.call }),
    CLI: await measureCommands(stateDirectory),
  };
  const rssMb = getRssMb();
  const viewMetrics = await withTab(server, (tab) => measureViewLoads(tab, server, sessionKey));
  await server.stop();
  columns.Library = await measureLibrary(stateDirectory, harness.modelUrl);
  printMetricColumns(`${title}, ms`, columns);
  printMetrics("With that history", {
    "Start on a folder never seen, ms": coldTarget.startMs,
    "Start, ms": startMs,
    "Building the index, s": indexMs / 1000,
    "Memory after all of it, MB": rssMb,
    ...viewMetrics,
  });
  rmSync(stateDirectory, { recursive: true });
}

function createLargeState(harness: BenchmarkHarness, size: StateSize): string {
  const stateDirectory = harness.createStateDirectory();
  const { bavail, bsize } = statfsSync(stateDirectory);
  if (bavail * bsize < 3 * size.megabytes * MB)
    throw new Error(
      `The benchmark needs ${3 * size.megabytes} MB free in ${stateDirectory}. Set TMPDIR to use another file system.`,
    );
  // Slices one text, because generating gigabytes would take longer than the benchmark itself.
  const text = generateText(4 * MB, 0);
  const createText = (length: number, seed: number): string =>
    text.slice((seed * 997) % (text.length - length)).slice(0, length);
  writeStateFixture(stateDirectory, size, { createText, key: sessionKey });
  execFileSync("sync");
  return stateDirectory;
}

async function measureMethods(gateway: Connection): Promise<Metrics> {
  const { call } = gateway;
  const sendChat = createMessageSender(gateway);
  const fetchHistory = (limit: number, messageId?: string): ReturnType<typeof call<"chat.history">> =>
    call("chat.history", { sessionKey, limit, messageId });
  const getEntryIdFromEnd = async (count: number): Promise<string> =>
    String((await fetchHistory(count)).messages[0]?.__openclaw.id);
  const measureRewind = (entryId: string): Promise<number> =>
    measureMs(() => call("sessions.rewind", { sessionKey, entryId, summarize: false }));
  const runTurn = async (text = "Hello"): Promise<void> => {
    if (!getReplyText(await sendChat(sessionKey, text))) throw new Error("chat.send produced no reply.");
  };
  await measureRepeatedly(50, () => runTurn());
  const metrics: Metrics = {
    Turn: await measureMedianMs(50, () => runTurn()),
    "History page": await measureMedianMs(50, () => fetchHistory(50)),
    "List of 50": await measureMedianMs(50, () => call("sessions.list", { limit: 50 })),
    Search: await measureMedianMs(20, (index) =>
      call("sessions.search", { query: generateQuery(index), sessionKeys: [sessionKey] }),
    ),
    "Compaction's own work": await measureCompactionMs(runTurn, async () => {
      const { compacted } = await call("sessions.compact", { key: sessionKey, instructions: SKIP_DELAY_INSTRUCTION });
      if (!compacted) throw new Error("sessions.compact returned compacted: false.");
    }),
    "Cleanup, dry run": await measureMs(() => call("sessions.cleanup", { dryRun: true })),
    Export: await measureMs(async () => {
      for (let page = await call("sessions.export", { key: sessionKey }); page.nextCursor;)
        page = await call("sessions.export", { key: sessionKey, cursor: page.nextCursor });
    }),
    "List of branches": await measureMs(() => call("sessions.branches.list", { sessionKey })),
    "Fork at the end": await measureMedianMs(9, () => call("sessions.fork", { sessionKey })),
    "Rewind by one turn": await runTurn().then(async () => measureRewind(await getEntryIdFromEnd(2))),
  };
  await runTurn();
  const leafEntryId = await getEntryIdFromEnd(1);
  const earlyEntryMetrics = {
    "History at an early turn": await measureMs(() => fetchHistory(50, getNextEarlyEntryId())),
    "Fork at an early turn": await runTurn().then(() =>
      measureMs(() => call("sessions.fork", { sessionKey, entryId: getNextEarlyEntryId() })),
    ),
    "Rewind to an early turn": await runTurn().then(() => measureRewind(getNextEarlyEntryId())),
    "History page after that": await measureMedianMs(9, () => fetchHistory(50)),
  };
  await call("sessions.branches.switch", { sessionKey, leafEntryId, summarize: false });
  return { ...metrics, ...earlyEntryMetrics };
}

async function measureCommands(stateDirectory: string): Promise<Metrics> {
  const runCommand = (...args: string[]): Promise<void> => runCliWithoutOutput(stateDirectory, args);
  const sendMessage = (text: string): Promise<void> => runCommand("chat", "-s", sessionKey, "-m", text);
  return {
    Turn: await measureMedianMs(5, () => sendMessage("Hello")),
    "History page": await measureMedianMs(5, () => runCommand("sessions", "show", sessionKey)),
    "List of all": await measureMs(() => runCommand("sessions", "--json")),
    Search: await measureMedianMs(5, (index) =>
      runCommand("sessions", "search", generateQuery(index), "-s", sessionKey),
    ),
    "Compaction's own work": await measureCompactionMs(sendMessage, () =>
      sendMessage(`/compact ${SKIP_DELAY_INSTRUCTION}`),
    ),
    "Cleanup, dry run": await measureMs(() => runCommand("sessions", "cleanup", "--dry-run")),
    Export: await measureMs(() => runCommand("sessions", "export", sessionKey)),
    "Export as Markdown": await measureMs(() => runCommand("sessions", "export", sessionKey, "--format", "markdown")),
    "Rewind by one turn": await sendMessage("Hello").then(() => measureMs(() => sendMessage("/undo"))),
    "History at an early turn": await measureMs(() =>
      runCommand("sessions", "show", sessionKey, "--at", getNextEarlyEntryId()),
    ),
  };
}

async function measureLibrary(stateDir: string, modelUrl: string): Promise<Metrics> {
  await using tidemark = await createTidemark({ stateDir, config: createModelConfig(modelUrl) });
  const conversation = tidemark.conversation(CONVERSATION_ID);
  await measureRepeatedly(50, () => conversation.send("Hello"));
  return {
    Turn: await measureMedianMs(50, () => conversation.send("Hello")),
    "History page": await measureMedianMs(50, () => conversation.history({ limit: 50 })),
    Search: await measureMedianMs(20, (index) => conversation.recall(generateQuery(index))),
    "Compaction's own work": await measureCompactionMs(conversation.send, () =>
      conversation.compact(SKIP_DELAY_INSTRUCTION),
    ),
  };
}

/** Measures the compaction of 50,000 new tokens, with no summary delay. */
async function measureCompactionMs(
  sendMessage: (text: string) => Promise<unknown>,
  compactSession: () => Promise<unknown>,
): Promise<number> {
  await measureRepeatedly(10, (index) => sendMessage(generateText(20_000, index)));
  return measureMs(compactSession);
}

/** Discards the output, which is too large to buffer. */
async function runCliWithoutOutput(stateDirectory: string, args: string[]): Promise<void> {
  const child = spawn(process.execPath, [CLI_PATH, ...args], {
    env: createEnvironment(stateDirectory),
    stdio: "ignore",
  });
  const [code] = await once(child, "exit");
  if (code !== 0) throw new Error(`tidemark ${args.join(" ").slice(0, 80)} exited with code ${code}.`);
}
