import fs from "node:fs";
import { dirname, join } from "node:path";
import { MAIN_KEY, SENDERS } from "./oracle.ts";
import { sendMessage } from "./send-message.ts";
import type { Simulation } from "./simulation.ts";

const HOUR_MS = 3_600_000;

/** The actions of a run and their relative weights. An operator call that fails guarantees nothing. */
const WEIGHTED_ACTIONS: [weight: number, action: (simulation: Simulation) => unknown][] = [
  [50, sendChatMessage],
  [12, sendCommand],
  [3, resendMessage],
  [3, runOperatorCall],
  [3, addJob],
  [3, editStore],
  [2, moveClock],
  [2, runCleanup],
  [2, stopGateway],
];

export function runRandomAction(simulation: Simulation): void {
  const { machine } = simulation;
  const action = machine.random.pick(...WEIGHTED_ACTIONS.flatMap(([weight, action]) => Array(weight).fill(action)));
  machine.appendTrace(`ACTION ${action.name}`);
  Promise.resolve(action(simulation)).catch((error) => machine.appendTrace(`${action.name} failed: ${error.message}`));
}

function sendChatMessage(simulation: Simulation): void {
  const { machine, oracle, senders } = simulation;
  const sender = machine.random.pick(...senders);
  const lastMessage = oracle.messages.findLast((message) => message.sender === sender);
  const [toolCall] = oracle.outcomes.get(lastMessage?.runId)?.completion?.calls ?? [];
  const filler = machine.random.pick("tide ", "潮 ").repeat(machine.random.pick(1, 300, 900, 1800));
  simulation.enqueueMessage(sender, (marker) => `${marker} ${filler}`, { toolCall });
}

function sendCommand(simulation: Simulation): void {
  const { random } = simulation.machine;
  const sender = random.pick(...simulation.senders);
  if (sender.transport === "api") return;
  const mode = random.pick("followup", "steer", "collect", "interrupt");
  const text = random.pick(
    "/new",
    "/new MARKER",
    "/stop",
    "/compact",
    "/compact",
    "/pin MARKER",
    "/status",
    `/queue ${mode}`,
  );
  if (text.startsWith("/new")) simulation.oracle.recordResetRequest(sender.key);
  const isAllowed = sender.name === "owner" || sender.name === sender.audience;
  simulation.enqueueMessage(sender, (marker) => text.replace("MARKER", marker), {
    isMessage: text === "/new MARKER" && isAllowed,
  });
}

/** Simulates a client that missed the acknowledgement. Skips API senders, whose retry of a failed run is a new run. */
function resendMessage({ machine, oracle, gateway }: Simulation): unknown {
  const message = machine.random.pick(
    ...oracle.messages.filter((candidate) => candidate.ackSequence && candidate.sender.transport !== "api"),
  );
  return message && gateway && sendMessage(gateway, message);
}

function runOperatorCall({ machine: { random }, oracle, senders, gateway }: Simulation): unknown {
  const { key } = random.pick(...senders);
  const method = random.pick("reset", "compact", "abort");
  if (method === "reset") oracle.recordResetRequest(key);
  return method === "abort" ? gateway?.engine.chat.abort(key) : gateway?.engine.sessions[method](key);
}

async function addJob({ machine: { random, loop }, oracle, gateway }: Simulation): Promise<void> {
  const { chatId, audience } = random.pick(...SENDERS.filter(({ name, chatId }) => name === chatId));
  const marker = oracle.createMarker(audience);
  const job = await gateway?.engine.cron.add({
    name: "Reminder",
    schedule: { kind: "at", at: new Date(loop.now + random.pick(0, 1000)).toISOString() },
    payload: { kind: "agentTurn", message: marker },
    delivery: { channel: "sim", to: chatId, chatType: "direct" },
  });
  if (job && !loop.isHalted) oracle.jobs.push({ id: job.id, marker, chatId });
}

/** Edits sessions.json externally: relabels the main session, saves a stale copy, truncates the file or deletes it. */
function editStore({ machine, oracle }: Simulation): void {
  const { pageCache, random, root, loop } = machine;
  const path = join(root, "agents/main/sessions/sessions.json");
  const text = pageCache.getInode(path)?.data.toString();
  if (!text?.endsWith("}\n")) return;
  const saveStore = (content?: string) =>
    machine.runWithoutFaults(() => {
      machine.appendTrace(`EDIT ${editKind}`);
      oracle.expectedLabel = undefined;
      if (content === undefined) return fs.rmSync(path);
      fs.writeFileSync(`${path}~`, content);
      pageCache.beginSync(pageCache.getInode(`${path}~`))();
      fs.renameSync(`${path}~`, path);
      for (let directory = dirname(path); pageCache.getInode(directory); directory = dirname(directory))
        pageCache.beginSync(pageCache.getInode(directory))();
    });
  const editKind = random.pick("label", "label", "stale", "truncate", "delete");
  const rows = JSON.parse(text);
  if (editKind === "stale") loop.schedule(random.pick(300, 3000), () => saveStore(text));
  if (editKind === "truncate") saveStore(text.slice(0, random.nextInteger(0, text.length - 3)));
  if (editKind === "delete") saveStore();
  if (editKind === "label" && rows[MAIN_KEY]) {
    rows[MAIN_KEY].label = `Label ${oracle.nextSequence()}`;
    saveStore(`${JSON.stringify(rows, null, 2)}\n`);
    oracle.expectedLabel = rows[MAIN_KEY].label;
  }
}

/** The jumps are small enough to keep a run within the one-week retention of run ids. */
function moveClock({ machine: { loop, random }, oracle }: Simulation): void {
  oracle.maxWallClockMs = Math.max(oracle.maxWallClockMs, loop.now);
  loop.epochMs += random.pick(-HOUR_MS, -5000, 2 * HOUR_MS, 17 * HOUR_MS);
}

function runCleanup({ gateway }: Simulation): unknown {
  return gateway?.engine.maintenance.cleanup("main", {});
}

function stopGateway(simulation: Simulation): unknown {
  const { gateway, machine } = simulation;
  simulation.gateway = undefined;
  return gateway?.stop(machine.random.pick(0, 1000)).finally(() => machine.halt());
}
