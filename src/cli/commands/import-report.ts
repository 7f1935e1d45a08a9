import type { CopyReport } from "../../importers/copy-to-database.ts";
import type { ImportResult } from "../../importers/import-source.ts";
import type { Source } from "../../importers/source.ts";
import { pluralize } from "../../platform/text.ts";
import { createUsageBar } from "../terminal/table.ts";

interface ImportReport extends ImportResult {
  format: Source["format"];
  dryRun: boolean;
  stateDir: string;
  configWritten: boolean;
}

const FORMAT_LABELS: Record<Source["format"], string> = {
  "openclaw-files": "OpenClaw's files",
  "openclaw-sqlite": "OpenClaw's SQLite",
  pi: "pi",
  openai: "a list of messages",
};
const BAR_WIDTH = 20;

export function showProgress(doneCount: number, totalCount: number): void {
  const bar = createUsageBar(doneCount / totalCount, BAR_WIDTH).text;
  process.stderr.write(`\r\u001b[K${bar} ${doneCount} of ${totalCount}`);
}

export function describeImport(report: ImportReport): string {
  const { format, dryRun, stateDir, configWritten, alreadyThere, keys, toDo, leftOut } = report;
  const counts = {
    session: report.sessions,
    archive: report.archives,
    "workspace file": report.files,
    job: report.jobs,
  };
  const importedItems = [
    ...Object.entries(counts).flatMap(([noun, count]) => (count > 0 ? [pluralize(count, noun)] : [])),
    ...(configWritten ? ["the config"] : []),
  ];
  const importedText = new Intl.ListFormat("en-GB").format(importedItems) || "nothing new";
  const formatSection = (title: string, bullet: string, lines: string[]): string[] =>
    lines.length > 0 ? ["", title, ...lines.map((line) => `  ${bullet} ${line}`)] : [];
  return [
    `${dryRun ? "Would import" : "Imported"} ${importedText} from ${FORMAT_LABELS[format]} into ${stateDir}.`,
    ...(alreadyThere > 0 ? [`An earlier import brought ${pluralize(alreadyThere, "session")}.`] : []),
    ...(keys.length === 1 && !dryRun && /^[\w:.-]+$/.test(keys[0] ?? "")
      ? [`Continue with: tidemark chat --session ${keys[0]}`]
      : []),
    ...formatSection("Left to do:", "[ ]", toDo),
    ...formatSection("Left out:", "-", leftOut),
  ].join("\n");
}

export function describeCopy(report: CopyReport, dryRun: boolean): string {
  const counts = { session: report.sessions, transcript: report.transcripts, file: report.files, job: report.jobs };
  const countTexts = Object.entries(counts).map(([noun, count]) => pluralize(count, noun));
  const lists = { "The database has these already, and keeps its own": report.skipped, "Left out": report.leftOut };
  const lines = Object.entries(lists).flatMap(([title, names]) => {
    const overflowText = names.length > 10 ? ` and ${names.length - 10} more` : "";
    return names.length > 0 ? `${title}: ${names.slice(0, 10).join(", ")}${overflowText}.` : [];
  });
  return [`${dryRun ? "Would copy" : "Copied"} ${countTexts.join(", ")} to ${report.location}.`, ...lines].join("\n");
}
