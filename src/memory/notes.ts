import { estimateTextTokens } from "../context/estimate.ts";
import { takeStart } from "../platform/text.ts";
import type { Directory } from "../storage/storage.ts";

export const MEMORY_FILE = "MEMORY.md";
/** The flush prefixes a standing rule with this, so that it is still injected after other notes have aged out. */
export const RULE_PREFIX = "Rule:";

const DAILY_FILE_PATTERN = /^\d{4}-\d\d-\d\d.*\.md$/;
const MAX_RECENT_FILES = 3;
const MAX_RULE_FILES = 400;

/** Matches broadly, since one path has many spellings. */
export function isNotePath(path: string): boolean {
  return /(^|[\\/])memory(\.md|[\\/])/i.test(path);
}

/** Appends the lines of `note` that the daily file lacks, so a repeated flush is idempotent. Returns the path. */
export async function appendNote(directory: Directory, date: string, note: string): Promise<string> {
  const path = `memory/${date}.md`;
  const existingText = (await directory.read(path)) ?? "";
  const existingLines = new Set(splitLines(existingText));
  const lines = splitLines(note)
    .map((line) => (/^([-*#]|\d+\.)\S{0,5} /.test(line) ? line : `- ${line}`))
    .filter((line) => !existingLines.has(line));
  const separator = existingText === "" || existingText.endsWith("\n") ? "" : "\n";
  if (lines.length > 0) await directory.append(path, `${separator}${[...new Set(lines)].join("\n")}\n`);
  return path;
}

export interface NoteFile {
  path: string;
  lines: string[];
}

/**
 * Selects notes up to `maxTokens`, in this order: `MEMORY.md` up to half the budget, standing rules, the latest daily
 * lines, the rest of `MEMORY.md`.
 */
export async function selectRecentNotes(directory: Directory, maxTokens: number): Promise<NoteFile[]> {
  const names = ((await directory.list("memory").catch(() => undefined)) ?? []).filter((name) =>
    DAILY_FILE_PATTERN.test(name),
  );
  const files = [await readNotes(directory, MEMORY_FILE)];
  for (const name of names.slice(-MAX_RULE_FILES)) files.push(await readNotes(directory, `memory/${name}`));
  const [memoryLines = [], ...dailyLines] = files.map(({ lines }) =>
    lines.map((text) => ({ text, isSelected: false })),
  );
  const selectedTexts = new Set<string>();
  let remainingTokens = maxTokens;
  const selectLines = (lines: typeof memoryLines, reserveTokens: number): void => {
    for (const line of lines) {
      if (selectedTexts.has(line.text)) continue;
      const lineTokens = estimateTextTokens(line.text) + 1;
      if (remainingTokens - lineTokens < reserveTokens) {
        // Truncates an oversized line, which would otherwise exclude all the lines after it.
        if (lineTokens < maxTokens / 2 || remainingTokens - reserveTokens < 20) return;
        line.text = `${takeStart(line.text, Math.floor((line.text.length * (remainingTokens - reserveTokens)) / lineTokens / 2))}…`;
      }
      remainingTokens -= estimateTextTokens(line.text) + 1;
      line.isSelected = true;
      selectedTexts.add(line.text);
    }
  };
  const isRule = ({ text }: { text: string }): boolean => text.slice(0, 16).includes(RULE_PREFIX);
  selectLines(memoryLines, maxTokens / 2);
  selectLines(dailyLines.flat().filter(isRule).reverse(), 0);
  selectLines(dailyLines.slice(-MAX_RECENT_FILES).flat().reverse(), 0);
  selectLines(memoryLines, 0);
  return [memoryLines, ...dailyLines]
    .map((lines, index) => ({
      path: files[index]?.path ?? "",
      lines: lines.filter(({ isSelected }) => isSelected).map(({ text }) => text),
    }))
    .filter(({ lines }) => lines.length > 0);
}

/** A read error becomes the file's text, so that the model can report it and the session continues. */
export async function readNotes(directory: Directory, path: string): Promise<NoteFile> {
  const text = await directory.read(path).catch((error: Error) => `(This file could not be read: ${error.message})`);
  return { path, lines: splitLines(text ?? "") };
}

function splitLines(text: string): string[] {
  return text
    .split(/[\r\n]/)
    .map((line) => line.trimEnd())
    .filter(Boolean);
}
