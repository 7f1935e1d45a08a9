import { formatLocalTime } from "../platform/clock.ts";
import { describeError } from "../platform/error.ts";
import { toExcerpt } from "../platform/text.ts";
import { formatSource } from "../recall/format-source.ts";
import { searchHistory } from "../recall/search.ts";
import { iterateEntries, listPastSessions } from "../sessions/lifecycle/past-sessions.ts";
import { resolveSearchScope } from "../tools/tool-context.ts";
import { getEntryMetadata } from "../transcript/entry.ts";
import { readLiveBranch } from "../transcript/live-branch.ts";
import { getContentText } from "../transcript/message.ts";
import type { Command } from "./command.ts";

const MAX_LISTED_SESSIONS = 20;
const MIN_ID_PREFIX_LENGTH = 8;
const NO_SUCH_SESSION_MESSAGE = "There is no such session. /history lists them.";

const searchCommand: Command = {
  names: ["search"],
  usage: "QUERY",
  summary: "Search everything that was said here, also before a compaction or a reset",
  permission: "sessionOwner",
  isImmediate: true,
  async run({ services, key, args }) {
    const session = await services.sessionLoader.readSnapshot(key);
    try {
      const request = { query: args, limit: 8, snippetLength: 200, waitMs: 2000 };
      const { hits, indexing } = await searchHistory(
        services.storage.search,
        resolveSearchScope(services.config, session),
        request,
      );
      const lines = hits.map((hit) => `${formatSource(hit, session.agent.userTimezone)}: ${hit.snippet}`);
      return [
        ...(lines.length > 0 ? lines : ["Nothing was found."]),
        ...(indexing ? ["Older messages are still being indexed."] : []),
      ].join("\n");
    } catch (error) {
      return describeError(error);
    }
  },
};

const historyCommand: Command = {
  names: ["history"],
  summary: "List this conversation's earlier sessions",
  permission: "sessionOwner",
  async run({ services }, { snapshot }) {
    const lines: string[] = [];
    for await (const { endedAt, lastMessage, sessionId } of listPastSessions(services.storage, snapshot)) {
      if (
        lines.push(
          `${lines.length + 1}. ${formatLocalTime(endedAt, snapshot.agent.userTimezone)}: "${lastMessage}" (${sessionId})`,
        ) === MAX_LISTED_SESSIONS
      )
        break;
    }
    return {
      reply:
        lines.length > 0
          ? [...lines, "Go back to one with /resume NUMBER."].join("\n")
          : "There are no earlier sessions.",
    };
  },
};

const resumeCommand: Command = {
  names: ["resume"],
  usage: "[NUMBER|ID]",
  summary: "Go back to an earlier session, the latest unless named",
  permission: "sessionOwner",
  async run({ services, input, args }, session) {
    // After a crash the command may run a second time.
    if (session.snapshot.row.startedByRun === input.runId) return { reply: "Resumed." };
    const idPrefix = args.length >= MIN_ID_PREFIX_LENGTH ? args : undefined;
    const requestedPosition = idPrefix ? "1" : args || "1";
    if (!/^[1-9]\d*$/.test(requestedPosition)) return { reply: NO_SUCH_SESSION_MESSAGE };
    let position = 0;
    for await (const { sessionId, lastMessage, walkBranch } of listPastSessions(
      services.storage,
      session.snapshot,
      idPrefix,
    )) {
      if (++position < Number(requestedPosition)) continue;
      const liveBranch = await readLiveBranch(iterateEntries(walkBranch()));
      await services.lifecycle.resetSession(session, {
        row: { startedByRun: input.runId },
        resumeFrom: { source: sessionId, copiedEntries: liveBranch },
      });
      return { reply: `Resumed the session that ended with "${lastMessage}". /history has the one that you left.` };
    }
    return { reply: args ? NO_SUCH_SESSION_MESSAGE : "There are no earlier sessions." };
  },
};

const undoCommand: Command = {
  names: ["undo"],
  summary: "Take back the last message and its reply",
  permission: "sessionOwner",
  async run({ services, input }, session) {
    if (session.snapshot.entries.some((entry) => getEntryMetadata(entry).byRun === input.runId))
      return { reply: "Undone." };
    const message = await services.lifecycle.undoLastTurn(session, input.runId);
    return { reply: message ? `Undone: "${toExcerpt(getContentText(message), 60)}"` : "There is nothing to undo." };
  },
};

export const RECALL_COMMANDS: Command[] = [searchCommand, historyCommand, resumeCommand, undoCommand];
