import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { getConfigPath } from "../../config/state-dir.ts";
import { type Connection, connect } from "../../gateway/client.ts";
import { findToken } from "../../gateway/transport/token.ts";
import { TidemarkError } from "../../platform/error.ts";
import { formatCount, toExcerpt } from "../../platform/text.ts";
import { readOwner } from "../../storage/shared/owner.ts";
import { Conversation } from "../chat/conversation.ts";
import { buildDayReport, RECALL_DETAIL, RECALL_QUESTION, RULE_MESSAGE } from "./demo-script.ts";

const WINDOW_TOKENS = 4000;
const DAY_COUNT = 60;
const sessionKey = "main";

interface DemoGateway {
  child: ChildProcess;
  gateway: Connection;
  sendMessage(message: string): Promise<string>;
}

/** Every printed result is read from a real gateway that runs in a child process. */
export async function runDemo({ keep }: { keep?: boolean }): Promise<void> {
  const stateDir = mkdtempSync(join(tmpdir(), "tidemark-demo-"));
  const config = {
    agents: { defaults: { model: "offline", contextTokens: WINDOW_TOKENS } },
    session: { reset: { mode: "off" } },
  };
  writeFileSync(getConfigPath(stateDir), JSON.stringify(config));
  let demoGateway = await spawnGateway(stateDir);
  try {
    console.log(
      `An invented conversation, on a window of ${formatCount(WINDOW_TOKENS)} tokens. The offline model answers: it is no language model.`,
    );
    printHeading("The conversation begins");
    for (const message of [RULE_MESSAGE, buildDayReport(1), buildDayReport(2)])
      await printExchange(demoGateway, message);
    console.log(`  In the middle of that last message: "${RECALL_DETAIL}"`);
    await sendDayReports(demoGateway, stateDir);
    printHeading("A crash");
    const lastMessage = "The launch is booked for the first spring tide.";
    await demoGateway.gateway.call("chat.send", { sessionKey, message: lastMessage, idempotencyKey: "last-words" });
    demoGateway.child.kill("SIGKILL");
    await once(demoGateway.child, "exit");
    console.log(`  > ${lastMessage}\n  The gateway acknowledged that, and was killed with SIGKILL at once.`);
    demoGateway = await spawnGateway(stateDir);
    await demoGateway.sendMessage("/pins");
    const { messages } = await demoGateway.gateway.call("chat.history", { sessionKey, limit: 1000 });
    const matchingRoles = messages
      .filter((message) => JSON.stringify(message.content).includes(lastMessage))
      .map(({ role }) => role);
    console.log(
      `  After the restart the history has ${messages.length} messages, and that text occurs in these roles: ${matchingRoles.join(", ")}.`,
    );
    printHeading("Recall");
    const { request } = await demoGateway.gateway.call("sessions.context", { key: sessionKey, full: true });
    const describePresence = (text: string): string =>
      JSON.stringify(request).includes(text) ? "still has" : "no longer has";
    console.log(
      `  The model's context ${describePresence(RULE_MESSAGE)} the rule from the first message, and ${describePresence(RECALL_DETAIL)} the key's location.`,
    );
    await printExchange(demoGateway, RECALL_QUESTION, 400);
  } finally {
    if (demoGateway.child.kill()) await once(demoGateway.child, "exit");
    if (keep) console.log(`\nIt is kept in ${stateDir}. Try: TIDEMARK_STATE_DIR=${stateDir} tidemark sessions context`);
    else rmSync(stateDir, { recursive: true });
  }
}

/** Sends the remaining reports, and prints the first memory flush and each compaction. */
async function sendDayReports({ gateway, sendMessage }: DemoGateway, stateDir: string): Promise<void> {
  printHeading(`${DAY_COUNT - 2} more days of reports`);
  let previousState = { hasFlushed: false, compactionCount: 0 };
  for (let day = 3; day <= DAY_COUNT; day++) {
    await sendMessage(buildDayReport(day));
    const [row] = (await gateway.call("sessions.list", {})).sessions;
    const currentState = {
      hasFlushed: row?.memoryFlushResult !== undefined,
      compactionCount: row?.compactionCount ?? 0,
    };
    if (currentState.hasFlushed && !previousState.hasFlushed) {
      const [name = ""] = readdirSync(join(stateDir, "workspace/memory"));
      console.log(
        `  Day ${day}: a silent memory flush wrote memory/${name}: ${readFileSync(join(stateDir, "workspace/memory", name), "utf8").trim()}`,
      );
    }
    if (currentState.compactionCount > previousState.compactionCount) {
      const [checkpoint] = (await gateway.call("sessions.compaction.list", { key: sessionKey })).checkpoints;
      console.log(
        `  Day ${day}: compaction ${currentState.compactionCount}, in the background: ${checkpoint?.tokensBefore} → ${checkpoint?.tokensAfter} tokens`,
      );
    }
    previousState = currentState;
  }
}

async function printExchange({ sendMessage }: DemoGateway, message: string, maxReplyLength = 110): Promise<void> {
  console.log(`  > ${toExcerpt(message, 110)}\n  < ${toExcerpt(await sendMessage(message), maxReplyLength)}`);
}

function printHeading(text: string): void {
  console.log(`\n${text}`);
}

async function spawnGateway(stateDir: string): Promise<DemoGateway> {
  const env = { TIDEMARK_STATE_DIR: stateDir };
  const child = spawn(process.execPath, [process.argv[1] ?? "", "gateway", "--port", "0"], { env, stdio: "ignore" });
  for (let owner = readOwner(stateDir); child.exitCode === null; owner = readOwner(stateDir)) {
    if (!owner?.url) {
      await sleep(20);
      continue;
    }
    const gateway = await connect(owner.url, findToken(stateDir, env, undefined));
    const conversation = new Conversation(gateway, {}, { sessionKey });
    const sendMessage = async (message: string): Promise<string> => {
      const state = await conversation.send(message, () => {});
      return state.state === "final" ? (state.message?.content[0].text ?? "") : JSON.stringify(state);
    };
    return { child, gateway, sendMessage };
  }
  throw new TidemarkError(
    "unavailable",
    `The demo's gateway did not start. Run it yourself with TIDEMARK_STATE_DIR=${stateDir} to see why.`,
  );
}
