import { formatTable } from "../src/cli/terminal/table.ts";
import { sum } from "../src/platform/record.ts";
import { getContentText, getToolCalls, type StoredMessage } from "../src/transcript/message.ts";
import { loadAirlineRuns, loadCodingSession, type TranscriptLine } from "./data.ts";
import { withSession } from "./scratch-engine.ts";

// Independent of the product's patterns, so that it is not scored by its own definition of an identifier.
const IDENTIFIER_PATTERNS = {
  "paths, URLs, hashes":
    /https?:\/\/[^\s"'`)>\]]*[\w/]|[\w.~@-]*(?:\/[\w.@-]+)+\.[a-z]{1,5}\b|\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,40}\b/g,
  "code symbols": /\b(?:[A-Za-z][a-z0-9]+(?:[A-Z][a-z0-9]+)+|[A-Z]{2,}(?:_[A-Z]+)+)\b/g,
  ids: /\b(?:[a-z_]+_\d{3,}|(?=[A-Z\d]*[A-Z])[A-Z\d]{6})\b/g,
};
type IdentifierKind = keyof typeof IDENTIFIER_PATTERNS;

interface CutPoint {
  lines: TranscriptLine[];
  index: number;
}

/**
 * Measures the share of identifiers that `/compact` preserves, among those that occur before a cut and are reused after
 * it.
 */
export async function evaluatePreservation(): Promise<void> {
  const codingLines = loadCodingSession();
  const compactionCuts = codingLines.flatMap(({ type }, index) =>
    type === "compaction" ? [{ lines: codingLines, index }] : [],
  );
  const airlineCuts = loadAirlineRuns().flatMap((run) => findTurnStarts(run).filter((_, turnIndex) => turnIndex >= 2));
  const rows = [
    ...(await measurePreservation("Coding, at its 2 real compactions", compactionCuts, 200_000, [
      "paths, URLs, hashes",
      "code symbols",
    ])),
    ...(await measurePreservation("Coding, before every turn", findTurnStarts(codingLines).slice(2), 200_000, [
      "paths, URLs, hashes",
      "code symbols",
    ])),
    ...(await measurePreservation(
      "Coding, before every turn, 32k window",
      findTurnStarts(codingLines).slice(2),
      32_000,
      ["paths, URLs, hashes", "code symbols"],
    )),
    ...(await measurePreservation("Airline, before every turn", airlineCuts, 200_000, ["ids"])),
    ...(await measurePreservation("Airline, before every turn, 8k window", airlineCuts, 8000, ["ids"])),
  ];
  console.log(
    formatTable([["Carried by /compact", "Cuts", "Kind", "Used again", "Still there", "Largest context"], ...rows]),
  );
}

function findTurnStarts(lines: TranscriptLine[]): CutPoint[] {
  return lines.flatMap(({ message }, index) => (message?.role === "user" ? [{ lines, index }] : []));
}

async function measurePreservation(
  title: string,
  cuts: CutPoint[],
  windowTokens: number,
  kinds: IdentifierKind[],
): Promise<string[][]> {
  const results: { textBefore: string; textAfter: string; tokens: number; laterOutput: string }[] = [];
  for (const { lines, index } of cuts) {
    const laterOutput = lines
      .slice(index)
      .flatMap(({ message }) => (message?.role === "assistant" ? [extractText(message)] : []));
    await withSession(lines.slice(0, index), windowTokens, async ({ sessions }) => {
      const textBefore = (await sessions.getContextReport("main")).messages.map(extractText).join("\n");
      // Skips cuts with too little to compact, which would inflate the result.
      if (!(await sessions.compact("main")).compacted) return;
      const { messages, tokens } = await sessions.getContextReport("main");
      results.push({
        textBefore,
        textAfter: messages.map(extractText).join("\n"),
        tokens,
        laterOutput: laterOutput.join("\n"),
      });
    });
  }
  return kinds.map((kind) => {
    const findIdentifiers = (text: string): Set<string> => new Set(text.match(IDENTIFIER_PATTERNS[kind]));
    const preservedFlags = results.flatMap(({ textBefore, textAfter, laterOutput }) => {
      const knownIdentifiers = findIdentifiers(textBefore);
      return [...findIdentifiers(laterOutput)]
        .filter((name) => knownIdentifiers.has(name))
        .map((name) => textAfter.includes(name));
    });
    const preservedPercent = `${((100 * sum(preservedFlags, Number)) / preservedFlags.length).toFixed(1)}%`;
    return [
      title,
      String(results.length),
      kind,
      String(preservedFlags.length),
      preservedPercent,
      String(Math.max(...results.map(({ tokens }) => tokens))),
    ];
  });
}

function extractText(message: StoredMessage): string {
  if (message.role === "bashExecution") return message.output;
  const argumentTexts = getToolCalls(message).map((call) => JSON.stringify(call.arguments).replace(/\\[nt"]/g, " "));
  return [getContentText(message.content), ...argumentTexts].join("\n");
}
