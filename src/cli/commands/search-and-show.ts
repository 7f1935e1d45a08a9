import type { Connection } from "../../gateway/client.ts";
import type { ResultOf } from "../../gateway/methods/table.ts";
import { createInputError } from "../../platform/error.ts";
import { formatMessageHeading, formatMessageText, formatTime } from "../format-message.ts";
import { type GatewayOptions, openGateway } from "../open-gateway.ts";
import { printJson } from "../terminal/print.ts";

export interface ReadOptions extends GatewayOptions {
  agent?: string;
  json?: boolean;
  limit?: number;
  /** An earlier session of the key. */
  id?: string;
}

export async function runSearch(
  query: string,
  options: ReadOptions & { session?: string[]; role?: string; since?: string; until?: string },
): Promise<void> {
  const { agent: agentId, session: sessionKeys, limit, role, since } = options;
  // An `--until` date without a time includes that whole day.
  const until = /^\d{4}-\d\d-\d\d$/.test(options.until ?? "") ? `${options.until}T23:59:59.999Z` : options.until;
  await using gateway = await openGateway(options);
  const searchSessions = (): Promise<ResultOf<"sessions.search">> =>
    gateway.call("sessions.search", { query, agentId, sessionKeys, limit, role, since, until });
  let response = await searchSessions();
  // Throws if a session key does not exist.
  if (response.results.length === 0)
    for (const key of sessionKeys ?? []) await fetchHistoryPage(gateway, key, options, { limit: 1 });
  const isIndexing = (): boolean => response.indexing && !response.indexFailure;
  if (isIndexing())
    console.error(gateway.url ? "The index is still being built, so there may be more." : "Building the index…");
  // Without a gateway, no other process would finish the index.
  while (isIndexing() && !gateway.url) response = await searchSessions();
  if (response.indexFailure) console.error(`There may be more. ${response.indexFailure}`);
  if (options.json) return printJson(response);
  const lines = response.results.map(
    (hit) => `${formatTime(hit.timestamp)}  ${hit.sessionKey}  ${hit.role}  ${hit.messageId}\n  ${hit.snippet}`,
  );
  console.log(lines.join("\n") || "Nothing was found.");
}

export async function runShow(sessionKey: string, options: ReadOptions & { at?: string }): Promise<void> {
  await using gateway = await openGateway(options);
  const page = await fetchHistoryPage(gateway, sessionKey, options, {
    limit: options.limit ?? 50,
    messageId: options.at,
  });
  if (options.json) return printJson(page);
  if (page.hasMore)
    console.error("There are earlier messages. See them with --limit, or with tidemark sessions export.");
  const texts = page.messages.map(
    (message) => `--- ${formatMessageHeading(message)}, ${message.__openclaw.id}\n${formatMessageText(message)}`,
  );
  console.log(texts.join("\n\n") || "No messages.");
}

export async function fetchHistoryPage(
  gateway: Connection,
  sessionKey: string,
  { agent: agentId, id: sessionId }: ReadOptions,
  query: { limit: number; cursor?: string; messageId?: string },
): Promise<ResultOf<"chat.history">> {
  const page = await gateway.call("chat.history", { sessionKey, agentId, sessionId, ...query });
  if (!page.sessionId) throw createInputError(`There is no session ${page.sessionKey}. tidemark sessions lists them.`);
  if (page.gaps) console.error("Skipped unreadable lines of the transcript. tidemark doctor lists them.");
  return page;
}
