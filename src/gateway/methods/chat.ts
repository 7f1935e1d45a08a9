import { z } from "zod";
import { QUEUE_MODES, THINKING_LEVELS } from "../../config/choices.ts";
import { getAgent } from "../../config/config.ts";
import { defineEnum } from "../../config/values.ts";
import { parseAgentId } from "../../storage/key.ts";
import { toFinalState } from "../protocols/openclaw/wire-events.ts";
import { toWireMessage } from "../protocols/openclaw/wire-types.ts";
import { attachmentsSchema } from "./attachments.ts";
import { defineMethod } from "./method.ts";
import { requireExclusive, resolveKey, sessionKeyParams } from "./params.ts";

export const CHAT_METHODS = {
  "chat.send": defineMethod(
    z.strictObject({
      ...sessionKeyParams,
      // Ignored: the session may have been reset since the client read its id, so only the key routes the message.
      sessionId: z.string().optional(),
      message: z.string(),
      idempotencyKey: z.string().min(1).max(256),
      attachments: attachmentsSchema,
      thinking: defineEnum(THINKING_LEVELS).optional(),
      queueMode: defineEnum(QUEUE_MODES).optional(),
      timeoutMs: z.int().min(0).optional(),
      deliver: z.literal(false, "a reply to chat.send goes to the connected clients, and to no channel").optional(),
    }),
    async (engine, params) => {
      const {
        message: text,
        idempotencyKey,
        attachments: images,
        thinking: thinkingLevel,
        queueMode,
        timeoutMs,
      } = params;
      const message = { runId: idempotencyKey, text, images, thinkingLevel, queueMode, timeoutMs };
      const { runId, isRepeat, outcome } = await engine.chat.send(resolveKey(engine, params), message);
      if (!outcome) return { runId, status: isRepeat ? "in_flight" : "started" };
      // The final event was already sent, possibly to a connection that has since closed.
      return { runId, status: outcome.kind === "failed" ? "error" : "ok", result: toFinalState(outcome) };
    },
  ),

  "chat.history": defineMethod(
    z
      .strictObject({
        ...sessionKeyParams,
        limit: z.int().min(1).max(1000).optional(),
        cursor: z.string().optional(),
        offset: z.int().min(0).optional(),
        sessionId: z.string().optional(),
        messageId: z.string().optional(),
        maxChars: z.int().min(1).optional(),
      })
      .check(requireExclusive("cursor", "messageId")),
    async (engine, params) => {
      const { limit, cursor, offset, messageId, sessionId, maxChars } = params;
      const sessionKey = resolveKey(engine, params);
      const startPosition = cursor ? { cursor } : messageId ? { entryId: messageId } : undefined;
      const row = (await engine.sessions.get(sessionKey))?.row;
      const query = { limit, offset, from: startPosition, sessionId, omitImages: true };
      const { items, nextCursor, gaps } = await engine.chat.getHistory(sessionKey, query);
      return {
        sessionKey,
        sessionId: row && (sessionId ?? row.sessionId),
        messages: items.map((item) => toWireMessage(item, maxChars)),
        thinkingLevel: row?.thinkingLevel ?? getAgent(engine.config, parseAgentId(sessionKey)).thinkingDefault,
        verboseLevel: row?.verboseLevel,
        hasMore: nextCursor !== undefined,
        nextCursor,
        nextOffset: nextCursor && !startPosition ? (offset ?? 0) + items.length : undefined,
        gaps,
      };
    },
  ),

  "chat.abort": defineMethod(
    z.strictObject({
      ...sessionKeyParams,
      runId: z.string().optional(),
      // Ignored, because sessions have no side runs.
      preserveSideRuns: z.boolean().optional(),
    }),
    async (engine, params) => {
      const runIds = await engine.chat.abort(resolveKey(engine, params), params.runId);
      return { ok: true, aborted: runIds.length > 0, runIds };
    },
  ),
};
