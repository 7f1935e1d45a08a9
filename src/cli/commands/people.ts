import { resolveStateDir } from "../../config/state-dir.ts";
import type { ErasureReport } from "../../engine/people/people-service.ts";
import { pluralize } from "../../platform/text.ts";
import { type GatewayOptions, openGateway } from "../open-gateway.ts";
import { writeOutput } from "../output.ts";
import { requireConfirmation } from "../terminal/confirm.ts";
import { InputHistory } from "../terminal/input-history.ts";
import { printJson } from "../terminal/print.ts";
import { sanitizeJson } from "../terminal/sanitize.ts";

export async function runPersonExport(person: string, options: GatewayOptions & { out?: string }): Promise<void> {
  await using gateway = await openGateway(options);
  const personExport = await gateway.call("people.export", { person });
  if (personExport.sessions.length + personExport.files.length + personExport.jobs.length === 0)
    console.error(formatNoDataMessage(person));
  await writeOutput(options.out, [`${JSON.stringify(personExport, null, 2)}\n`], sanitizeJson);
}

export async function runForget(
  person: string,
  options: GatewayOptions & { yes?: boolean; dryRun?: boolean; json?: boolean },
): Promise<void> {
  const { yes, dryRun, json } = options;
  await using gateway = await openGateway(options, "write");
  let report = await gateway.call("people.forget", { person, dryRun: true });
  if (!dryRun && !yes && report.keys.length + report.files + report.jobs > 0)
    await requireConfirmation(`Erase ${formatErasureCounts(report)} permanently?`, "--yes");
  if (!dryRun) {
    // Erase the input history first: after an interruption, a second run would no longer find the keys.
    await new InputHistory(resolveStateDir(process.env)).removeSessions(report.keys);
    report = await gateway.call("people.forget", { person });
  }
  if (json) return printJson({ ...report, dryRun: Boolean(dryRun) });
  if (report.keys.length + report.files + report.jobs === 0) return console.log(formatNoDataMessage(person));
  console.log([`${dryRun ? "Would erase" : "Erased"} ${formatErasureCounts(report)}:`, ...report.keys].join("\n  "));
}

function formatErasureCounts({ keys, transcripts, files, jobs }: ErasureReport): string {
  return `${pluralize(keys.length, "session")}, ${pluralize(transcripts, "transcript")}, ${pluralize(files, "file")} and ${pluralize(jobs, "job")}`;
}

function formatNoDataMessage(person: string): string {
  return `${person} has no sessions, files or jobs of their own. Groups and shared sessions were not searched.`;
}
