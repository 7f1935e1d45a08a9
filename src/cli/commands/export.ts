import type { Connection } from "../../gateway/client.ts";
import type { ResultOf } from "../../gateway/methods/table.ts";
import { MB } from "../../platform/limits.ts";
import { escapeMarkdownInline } from "../escape-markdown.ts";
import { formatMessageMarkdown } from "../format-message.ts";
import { openGateway } from "../open-gateway.ts";
import { writeOutput } from "../output.ts";
import { sanitizeJson, sanitizeText } from "../terminal/sanitize.ts";
import { fetchHistoryPage, type ReadOptions } from "./search-and-show.ts";

type HistoryPage = ResultOf<"chat.history">;

const MAX_BUFFERED_LENGTH = 64 * MB;

export async function runExport(key: string, options: ReadOptions & { format: string; out?: string }): Promise<void> {
  await using gateway = await openGateway(options);
  if (options.format === "jsonl")
    return await writeOutput(options.out, streamJsonl(gateway, key, options), sanitizeJson);
  const fetchPage = (cursor?: string): Promise<HistoryPage> =>
    fetchHistoryPage(gateway, key, options, { limit: 1000, cursor });
  return await writeOutput(options.out, streamMarkdown(fetchPage), sanitizeText);
}

async function* streamJsonl(gateway: Connection, key: string, options: ReadOptions): AsyncGenerator<string> {
  const { agent: agentId, id: sessionId } = options;
  const fetchPage = (cursor?: string): Promise<ResultOf<"sessions.export">> =>
    gateway.call("sessions.export", { key, agentId, sessionId, cursor });
  for (let nextPage: ReturnType<typeof fetchPage> | undefined = fetchPage(); nextPage;) {
    const { jsonl, nextCursor }: ResultOf<"sessions.export"> = await nextPage;
    // Prefetch the next page while this one is written. A rejection surfaces when `nextPage` is awaited.
    nextPage = nextCursor ? fetchPage(nextCursor) : undefined;
    nextPage?.catch(() => {});
    yield jsonl;
  }
}

/** Exports the active branch. Pages arrive newest first, so those beyond `maxBufferedLength` are fetched twice. */
export async function* streamMarkdown(
  fetchPage: (cursor?: string) => Promise<HistoryPage>,
  maxBufferedLength = MAX_BUFFERED_LENGTH,
): AsyncGenerator<string> {
  const formatPage = ({ messages }: HistoryPage): string => messages.map(formatMessageMarkdown).join("");
  const pages: { cursor?: string; text?: string }[] = [];
  let page: HistoryPage | undefined;
  let bufferedLength = 0;
  do {
    const cursor: string | undefined = page?.nextCursor;
    page = await fetchPage(cursor);
    const text = bufferedLength < maxBufferedLength ? formatPage(page) : undefined;
    bufferedLength += text?.length ?? 0;
    pages.push({ cursor, text });
  } while (page.nextCursor);
  yield `# ${escapeMarkdownInline(page.sessionKey)}\n\n`;
  for (const { cursor, text } of pages.reverse()) yield text ?? formatPage(await fetchPage(cursor));
}
