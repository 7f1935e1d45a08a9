import type { Connection } from "../../gateway/client.ts";
import type { ResultOf } from "../../gateway/methods/table.ts";
import { type GatewayOptions, openGateway } from "../open-gateway.ts";
import { printJson } from "../terminal/print.ts";
import { formatTable } from "../terminal/table.ts";

interface CleanupOptions extends GatewayOptions {
  agent?: string;
  allAgents?: boolean;
  enforce?: boolean;
  dryRun?: boolean;
  fixMissing?: boolean;
  activeKey?: string;
  json?: boolean;
}

type StoreReport = ResultOf<"sessions.cleanup">["stores"][number];

const MAX_DISPLAYED_REMOVALS = 200;

export async function runCleanup(options: CleanupOptions): Promise<void> {
  const { agent, allAgents, enforce, dryRun, fixMissing, activeKey, json } = options;
  await using gateway = await openGateway(options, dryRun ? "read" : "write");
  if (process.stderr.isTTY) showProgress(gateway);
  // A gateway logs each removal itself.
  const details = dryRun || !gateway.url;
  const { stores } = await gateway.call("sessions.cleanup", {
    agent,
    allAgents,
    enforce,
    dryRun,
    fixMissing,
    activeKey,
    details,
  });
  if (process.stderr.isTTY) process.stderr.write("\r\u001b[K");
  const [firstStore] = stores;
  if (json)
    printJson(allAgents ? { allAgents, mode: firstStore?.mode, dryRun: firstStore?.dryRun, stores } : firstStore);
  else console.log(stores.map(formatStoreReport).join("\n\n"));
}

function showProgress(gateway: Connection): void {
  process.stderr.write("Scanning sessions…");
  gateway.on(({ event, payload }) => {
    if (event === "cleanup") process.stderr.write(`\r\u001b[KRemoving: ${payload.done} of ${payload.total}`);
  });
}

function formatStoreReport(store: StoreReport): string {
  const {
    storePath,
    beforeCount,
    afterCount,
    archivedFiles,
    deletedFiles,
    diskBudget,
    removals = [],
    applied,
    dryRun,
  } = store;
  const displayedRemovals = process.stdout.isTTY ? removals.slice(0, MAX_DISPLAYED_REMOVALS) : removals;
  const counts = `${beforeCount - afterCount} of ${beforeCount} sessions, ${applied ? "archived" : "archive"} ${archivedFiles} files and ${applied ? "deleted" : "delete"} ${deletedFiles}`;
  const lines = [
    storePath,
    displayedRemovals.length > 0 &&
      formatTable([
        ["Action", "Reason", "Session or file"],
        ...displayedRemovals.map(({ action, reason, name }) => [action, reason, name]),
      ]),
    displayedRemovals.length < removals.length &&
      `…and ${removals.length - displayedRemovals.length} more. Pipe the output to see them all.`,
    store.wouldMutate ? `${applied ? "Removed" : "Would remove"} ${counts}.` : "There is nothing to remove.",
    diskBudget &&
      `Disk: ${diskBudget.totalBytesBefore} → ${diskBudget.totalBytesAfter} bytes, of ${diskBudget.maxBytes}.`,
    ...store.unmet,
    store.wouldMutate &&
      !applied &&
      !dryRun &&
      "The mode is warn, so only expired runs, and rows for --fix-missing, were removed. --enforce removes the rest.",
  ];
  return lines.filter(Boolean).join("\n");
}
