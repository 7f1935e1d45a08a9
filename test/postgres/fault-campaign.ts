import { deepStrictEqual } from "node:assert";
import { setTimeout as sleep } from "node:timers/promises";
import { raceWithAbort } from "../../src/platform/abortable.ts";
import { getContentText } from "../../src/transcript/message.ts";
import { createModelConfig, startModelServer } from "../support/model-server.ts";
import { startPostgres } from "../support/postgres.ts";
import { getReplyText } from "../support/processes.ts";
import { Fleet, type FleetNode } from "./fleet.ts";

const SESSION_COUNT = 12;
const MODEL_LATENCY_MS = 150;

export interface CampaignResult {
  messages: number;
  /** For each fault, the longest time in ms that any session went without a model call. */
  stalls: Record<string, number>;
}

/**
 * Sends messages through two gateways while injecting faults. Throws unless every acknowledged message has exactly one
 * reply, in order.
 */
export async function runFaultCampaign(pauseMs: number): Promise<CampaignResult> {
  const lastCallTimes = new Map<string, number>();
  let [maxStallMs, faultStartedAt] = [0, 0];
  const model = await startModelServer(async ({ text }) => {
    const [session = ""] = text.split(" ");
    maxStallMs = Math.max(
      maxStallMs,
      performance.now() - Math.max(faultStartedAt, lastCallTimes.get(session) ?? performance.now()),
    );
    lastCallTimes.set(session, performance.now());
    return sleep(MODEL_LATENCY_MS, `re: ${text}`);
  });
  const postgres = await startPostgres();
  const config = createModelConfig(model.baseUrl, 200_000, { maxConcurrent: SESSION_COUNT / 2 });
  const fleet = new Fleet({ ...config, messages: { queue: { mode: "followup" } }, storage: { url: postgres.url } });
  const stopController = new AbortController();
  try {
    await Promise.all([fleet.start(0), fleet.start(1)]);
    const senders = Array.from({ length: SESSION_COUNT }, (_, index) =>
      sendUntilAborted(fleet, `s${index}`, stopController.signal),
    );
    const getNode = (index: number): FleetNode => fleet.nodes[index] as FleetNode;
    const faults = {
      async "rolling restart"() {
        for (const index of [0, 1])
          await getNode(index)
            .server.stop()
            .then(() => fleet.start(index));
      },
      "kill -9": () =>
        getNode(0)
          .server.stop("SIGKILL")
          .then(() => fleet.start(0)),
      async pause() {
        getNode(1).server.child.kill("SIGSTOP");
        await sleep(pauseMs);
        getNode(1).server.child.kill("SIGCONT");
      },
      "restart of Postgres": () => postgres.stop().then(postgres.start),
      "crash of Postgres": () => postgres.stop("immediate").then(postgres.start),
    };
    const waitForAllSessions = async (): Promise<void> => {
      const minCallTime = performance.now() + 1000;
      while (lastCallTimes.size < SESSION_COUNT || lastCallTimes.values().some((time) => time < minCallTime)) {
        if (performance.now() > minCallTime + 60_000)
          throw new Error(`A session is stuck.\n${formatFleetOutput(fleet)}`);
        await sleep(50);
      }
    };
    await waitForAllSessions();
    const stalls: CampaignResult["stalls"] = {};
    for (const [name, injectFault] of Object.entries(faults)) {
      [maxStallMs, faultStartedAt] = [0, performance.now()];
      await injectFault();
      await waitForAllSessions();
      stalls[name] = maxStallMs;
    }
    stopController.abort();
    const acknowledgedTexts = await Promise.all(senders);
    await Promise.all(acknowledgedTexts.map((texts, index) => verifySession(fleet, `s${index}`, texts)));
    return { messages: acknowledgedTexts.flat().length, stalls };
  } finally {
    stopController.abort();
    await fleet.close();
    await postgres.remove();
    model.close();
  }
}

/** Returns the texts that were acknowledged. Like a load balancer, it tries the other gateway when one fails. */
async function sendUntilAborted(fleet: Fleet, session: string, signal: AbortSignal): Promise<string[]> {
  const texts: string[] = [];
  for (let attempt = 0, isUnconfirmed = false; !signal.aborted || isUnconfirmed; attempt++) {
    const text = `${session} ${texts.length}`;
    isUnconfirmed = await raceWithAbort(sendMessage(fleet, attempt % 2, session, text), AbortSignal.timeout(500)).then(
      () => texts.push(text) < 0,
      () => fleet.nodes.some(({ server }) => server.child.exitCode === null && server.child.signalCode === null),
    );
    await sleep(2 * MODEL_LATENCY_MS * Math.random());
  }
  return texts;
}

function sendMessage(fleet: Fleet, index: number, sessionKey: string, message: string) {
  return (fleet.nodes[index] as FleetNode).client.call("chat.send", { sessionKey, message, idempotencyKey: message });
}

async function verifySession(fleet: Fleet, sessionKey: string, texts: string[]): Promise<void> {
  const deadline = performance.now() + 60_000;
  for (const text of texts) {
    let { result } = await sendMessage(fleet, 0, sessionKey, text);
    for (; !result && performance.now() < deadline; await sleep(100))
      ({ result } = await sendMessage(fleet, 0, sessionKey, text));
    deepStrictEqual(result && (getReplyText(result) ?? result), `re: ${text}`);
  }
  const { messages } = await (fleet.nodes[1] as FleetNode).client.call("chat.history", { sessionKey, limit: 1000 });
  deepStrictEqual(
    messages.map(({ content }) => getContentText(content.filter((block) => block.type === "text"))),
    texts.flatMap((text) => [text, `re: ${text}`]),
  );
}

function formatFleetOutput({ nodes }: Fleet): string {
  return nodes.map(({ server }) => server.output().slice(-3000)).join("\n");
}
