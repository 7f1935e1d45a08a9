import { DatabaseSync } from "node:sqlite";
import { sum } from "../src/platform/record.ts";
import { getContentText } from "../src/transcript/message.ts";
import { type Conversation, loadAirlineRuns, loadLocomoConversations, type TranscriptLine } from "./data.ts";
import { withSession } from "./scratch-engine.ts";

const WINDOW_TOKENS = 200_000;
const TOP_K = 10;
/** Reservation codes, flight numbers, and user and payment ids. */
const ID_PATTERN = /\b(?:(?=\w*\d)(?=\w*[A-Z])[A-Z\d]{6}|[a-z]+(?:_[a-z]+)*_\d{4,})\b/g;

const formatMeanPercent = (ratios: readonly number[]): string =>
  `${((100 * sum(ratios, Number)) / ratios.length).toFixed(1)}%`;

export async function evaluateRecall(): Promise<void> {
  await evaluateEvidenceRecall();
  await evaluateIdentifierRecall();
}

async function evaluateEvidenceRecall(): Promise<void> {
  const rows = [];
  for (const conversation of loadLocomoConversations()) {
    const [tidemarkHits, baselineHits] = [await searchWithTidemark(conversation), searchWithBm25(conversation)];
    const computeRecall = (retrievedIds: string[] = [], expectedIds: string[] = []): number =>
      expectedIds.filter((id) => retrievedIds.includes(id)).length / expectedIds.length;
    rows.push(
      conversation.questions.map(({ evidence, category }, index) => ({
        category,
        tidemarkRecall: computeRecall(tidemarkHits[index], evidence),
        baselineRecall: computeRecall(baselineHits[index], evidence),
      })),
    );
  }
  const allScores = rows.flat();
  const formatScores = (name: string, scores: typeof allScores): string =>
    `  ${name}: ${formatMeanPercent(scores.map(({ tidemarkRecall }) => tidemarkRecall))} (plain BM25 ${formatMeanPercent(scores.map(({ baselineRecall }) => baselineRecall))})`;
  console.log(`LoCoMo, evidence recall at ${TOP_K}`);
  console.log(formatScores(`all ${allScores.length} questions`, allScores));
  for (const [index, scores] of rows.entries()) console.log(formatScores(`conversation ${index + 1}`, scores));
  for (const categoryId of [1, 2, 3, 4])
    console.log(
      formatScores(
        `category ${categoryId}`,
        allScores.filter(({ category }) => category === categoryId),
      ),
    );
}

function searchWithTidemark({ turns, questions }: Conversation): Promise<string[][]> {
  const entries = turns.map(({ id, text, time, isUser }, index) => ({
    ...{ type: "message", id, parentId: turns[index - 1]?.id ?? null, timestamp: new Date(time).toISOString() },
    message: { role: isUser ? "user" : "assistant", content: [{ type: "text", text }], timestamp: time },
  }));
  return withSession([{ type: "session", version: 3, id: "s" }, ...entries], WINDOW_TOKENS, ({ sessions }) =>
    Array.fromAsync(questions, async ({ question }) => {
      const { hits } = await sessions.search({ query: question, keys: ["main"], limit: TOP_K, waitMs: 60_000 });
      return hits.map(({ entryId }) => entryId);
    }),
  );
}

/** The baseline: FTS5 with default settings and an OR query over all words. */
function searchWithBm25({ turns, questions }: Conversation): string[][] {
  const database = new DatabaseSync(":memory:");
  database.exec("CREATE VIRTUAL TABLE turns USING fts5 (id UNINDEXED, text)");
  for (const { id, text } of turns) database.prepare("INSERT INTO turns VALUES (?, ?)").run(id, text);
  const searchStatement = database.prepare(`SELECT id FROM turns(?) ORDER BY rank LIMIT ${TOP_K}`);
  return questions.map(({ question }) =>
    searchStatement
      .all((question.match(/\w+/g) ?? []).map((word) => `"${word}"`).join(" OR "))
      .map(({ id }) => String(id)),
  );
}

/** Concatenates all runs into one session, so that each id is searched among many similar ones. */
async function evaluateIdentifierRecall(): Promise<void> {
  const [header, ...lines] = loadAirlineRuns().flatMap((run, index) => run.slice(index === 0 ? 0 : 1));
  const extractIds = (transcriptLines: TranscriptLine[]): Set<string> =>
    new Set(JSON.stringify(transcriptLines).match(ID_PATTERN));
  const toolResultLines = lines.filter(({ message }) => message?.role === "toolResult");
  const texts = toolResultLines.map(({ message }) =>
    message?.role === "toolResult" ? getContentText(message.content) : "",
  );
  const otherIds = extractIds(lines.filter((line) => !toolResultLines.includes(line)));
  const ids = [...new Set(texts.join(" ").match(ID_PATTERN))].filter((id) => !otherIds.has(id));
  await withSession([header ?? {}, ...lines], WINDOW_TOKENS, async ({ sessions }) => {
    const searchIds = (buildQuery: (id: string) => string): Promise<number[]> =>
      Array.fromAsync(ids, async (id) => {
        const { hits } = await sessions.search({ query: buildQuery(id), keys: ["main"], limit: 3, waitMs: 60_000 });
        return Number(hits.some(({ snippet }) => snippet.includes(id)));
      });
    console.log(`tau-bench, ${ids.length} ids that are only in tool results, shown in the top 3`);
    console.log(`  asked alone: ${formatMeanPercent(await searchIds((id) => id))}`);
    console.log(
      `  inside a question: ${formatMeanPercent(await searchIds((id) => `What do we know about ${id} for my flight?`))}`,
    );
  });
}
