import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { parseConfig } from "../../src/config/config.ts";
import { type OpenEngineOptions, openEngine } from "../../src/engine/open-engine.ts";
import type { ModelRequest } from "../../src/models/model.ts";
import type { EngineEvent } from "../../src/queue/events.ts";
import { FakeClock } from "../../src/testing/fake-clock.ts";
import { type Script, scriptedModel } from "../../src/testing/scripted-model.ts";
import { getContentText } from "../../src/transcript/message.ts";
import { createStorageConfig } from "./postgres.ts";
import { createTempDirectory } from "./scratch.ts";

export { expectWellFormed } from "./well-formed.ts";

export const MAIN_KEY = "agent:main:main";
export const SESSIONS_DIRECTORY = "agents/main/sessions";
/** Noon on the host's clock, far from the daily reset. */
export const NOON = new Date(2027, 2, 10, 12).getTime();

export interface HarnessOptions extends Partial<Pick<OpenEngineOptions, "models" | "tools" | "env">> {
  config?: object;
  script?: Script;
  /** Answers requests for a summary, so that `script` need not. */
  summary?: Script;
  flush?: Script;
  window?: number;
  dir?: string;
  files?: Record<string, string | Buffer>;
  clock?: FakeClock;
}

/** The newest message of a request, without its stamp. */
export function getLastText({ messages }: Pick<ModelRequest, "messages">): string {
  return (
    getContentText(messages.at(-1)?.content ?? "")
      .split(/^\[\w{3} \d{4}-[^\]]*\] ?/m)
      .at(-1) ?? ""
  );
}

export function getPromptText({ system, messages }: ModelRequest): string {
  return `${system}\n${JSON.stringify(messages.map((message) => message.content))}`;
}

export function repeatWord(count: number, word = "tide"): string {
  return `${word} `.repeat(count).trim();
}

/** Turns a JSON message into a tool call and replies with its result. Echoes any other message. */
export const toolCallEchoScript: Script = (request) => {
  const lastMessage = request.messages.at(-1);
  if (lastMessage?.role === "toolResult") return getContentText(lastMessage.content);
  const text = getLastText(request).replace(/^\[You are a sub-agent.*\n/, "");
  if (!text.startsWith("{")) return text;
  const { tool, ...args } = JSON.parse(text);
  return { calls: [{ name: tool, arguments: args }] };
};

/** Never answers. The request's signal ends the call. */
export const hangForever = (): Promise<never> => new Promise(() => {});

/** A real engine on real storage, with a scripted model and a fake clock. */
export async function createHarness(options: HarnessOptions = {}) {
  const { dir = createTempDirectory(options.files), clock = new FakeClock(NOON) } = options;
  const scripts = {
    turn: options.script ?? ((request) => `re: ${getLastText(request).slice(0, 60)}`),
    summary: options.summary ?? (() => "A summary."),
    flush: options.flush ?? (() => "NO_REPLY"),
  } satisfies Record<string, Script>;
  const model = scriptedModel((request) => scripts[request.purpose](request), { window: options.window ?? 200_000 });
  const logs: string[] = [];
  const recordLog = (_fields: unknown, message: string) => void logs.push(message);
  const log = { info: () => {}, warn: recordLog, error: recordLog };
  const config = parseConfig({ ...createStorageConfig(dir), ...options.config }, dir);
  const { tools, env, models = [] } = options;
  const engine = await openEngine({ config, log, clock, tools, env, models: [model, ...models] });
  const { storage } = engine;
  onTestFinished(() => engine.close());
  const events: EngineEvent[] = [];
  engine.on((event) => events.push(event));
  await engine.resume();
  let lastMessageId = 0;

  const listRequests = (purpose: string) => model.requests.filter((request) => request.purpose === purpose);
  const getRow = async (key = MAIN_KEY) => (await engine.sessions.get(key))?.row;
  const send = (text: string, key = MAIN_KEY) => engine.chat.send(key, { text });
  const receive = (envelope: object) =>
    engine.chat.receive({
      ...{ channel: "telegram", chatType: "direct", chatId: "1", senderId: "1", text: "hello" },
      messageId: `${clock.now()}-${Math.random()}-${++lastMessageId}`,
      ...envelope,
    });
  return {
    ...{ engine, storage, model, clock, dir, logs, events, getRow, send, receive, listRequests },
    storePath: join(dir, SESSIONS_DIRECTORY, "sessions.json"),
    sendAndWait: async (text: string, key = MAIN_KEY) => engine.chat.waitForOutcome(await send(text, key)),
    receiveAndWait: async (envelope: object) => engine.chat.waitForOutcome(await receive(envelope)),
    getLastRequest: () => listRequests("turn").at(-1) as ModelRequest,
    listFiles: () => readdirSync(join(dir, SESSIONS_DIRECTORY)).sort(),
    /** The lines of a session's transcript. */
    readLines: async (key = MAIN_KEY) =>
      readFileSync((await getRow(key))?.sessionFile ?? "", "utf8")
        .trim()
        .split("\n")
        .map((line) => JSON.parse(line)),
    /** The history, as `role: text`. */
    readHistory: async (key = MAIN_KEY) =>
      (await engine.chat.getHistory(key, { limit: 100_000 })).items.map((item) =>
        item.kind === "message" ? `${item.message.role}: ${getContentText(item.message.content)}` : item.kind,
      ),
    /** Closes the engine without a grace period, and opens another on the same directory. */
    async restart(changes: HarnessOptions = {}) {
      await engine.close();
      return createHarness({ ...options, dir, clock, ...changes });
    },
  };
}
