import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { text as readAll } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import type { Connection } from "../../src/gateway/client.ts";
import type { ChatState } from "../../src/gateway/protocols/openclaw/protocol.ts";

export const CLI_PATH = fileURLToPath(new URL("../../dist/cli/bin.js", import.meta.url));
export const TOKEN = "test-token";

/** Passes on no other variable, and so no provider key. */
export function createEnvironment(stateDir: string): NodeJS.ProcessEnv {
  return { PATH: process.env.PATH, HOME: stateDir, TIDEMARK_STATE_DIR: stateDir, TIDEMARK_GATEWAY_TOKEN: TOKEN };
}

export interface Server {
  url: string;
  child: ChildProcess;
  output(): string;
  /** Resolves with the exit code. */
  stop(signal?: NodeJS.Signals): Promise<number | null>;
}

/** Starts a program and, unless `knownUrl` is given, waits until it prints its listening address. */
export async function startServer(
  [command = "", ...args]: string[],
  env: NodeJS.ProcessEnv,
  knownUrl?: string,
): Promise<Server> {
  const child = spawn(command, args, { env });
  const exitEvent = once(child, "exit");
  let output = "";
  let address = knownUrl;
  const url = await new Promise<string>((resolve, reject) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (chunk) => {
        output += chunk;
        // Searching a long log again for each line would slow a benchmark's client down.
        address ??= /listening on (\S+)\n/.exec(output)?.[1];
        if (address) resolve(address);
      });
    }
    exitEvent.then(() => reject(new Error(output)), reject);
    if (knownUrl) resolve(knownUrl);
  });
  const stop = async (signal: NodeJS.Signals = "SIGTERM"): Promise<number | null> => {
    child.kill(signal);
    return (await exitEvent)[0];
  };
  return { url, child, stop, output: () => output };
}

export const GATEWAY_COMMAND = [process.execPath, CLI_PATH, "gateway", "--port", "0"];

export async function runCli(
  args: string[],
  env: NodeJS.ProcessEnv,
  input = "",
): Promise<{ code: number; stdout: string; stderr: string }> {
  const child = spawn(process.execPath, [CLI_PATH, ...args], { env });
  child.stdin.end(input);
  const [stdout, stderr, [code]] = await Promise.all([
    readAll(child.stdout),
    readAll(child.stderr),
    once(child, "exit"),
  ]);
  return { code, stdout, stderr };
}

export interface Attachment {
  mimeType: string;
  content: string;
}

/** Returns a function that sends a message and resolves with the event that ends its run. */
export function createMessageSender(
  gateway: Connection,
): (sessionKey: string, message: string, runId?: string, attachments?: Attachment[]) => Promise<ChatState> {
  const resolversByRunId = new Map<string, (state: ChatState) => void>();
  gateway.on(({ event, payload }) => {
    if (event === "chat" && ["final", "aborted", "error"].includes(payload.state))
      resolversByRunId.get(payload.runId)?.(payload);
  });
  return async (sessionKey, message, idempotencyKey = crypto.randomUUID(), attachments = undefined) => {
    const finalState = new Promise<ChatState>((resolve) => resolversByRunId.set(idempotencyKey, resolve));
    const { result } = await gateway.call("chat.send", { sessionKey, message, idempotencyKey, attachments });
    const state = result ?? (await finalState);
    resolversByRunId.delete(idempotencyKey);
    return state;
  };
}

export function getReplyText(state: ChatState): string | undefined {
  return state.state === "final" ? state.message?.content[0].text : undefined;
}

export async function findFreePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}
