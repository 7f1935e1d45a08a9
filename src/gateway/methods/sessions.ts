import { randomUUID } from "node:crypto";
import { z } from "zod";
import { getAgent } from "../../config/config.ts";
import type { SessionPatch, SessionService, SessionSummary } from "../../engine/session-service.ts";
import { createInputError } from "../../platform/error.ts";
import { toExcerpt } from "../../platform/text.ts";
import { preferenceSchemas } from "../../storage/row.ts";
import { toWireModel, toWireSession, type WireSession } from "../protocols/openclaw/wire-types.ts";
import { defineMethod } from "./method.ts";
import { emptyParamsSchema, keyParams, resolveKey } from "./params.ts";

const nameSchema = z.string().trim().min(1).max(256);

const previewParams = { includeDerivedTitles: z.boolean().optional(), includeLastMessage: z.boolean().optional() };

const patchParamsSchema = z.strictObject({
  ...keyParams,
  label: nameSchema.nullish(),
  displayName: nameSchema.nullish(),
  model: nameSchema.nullish(),
  authProfileOverride: nameSchema.nullish(),
  thinkingLevel: preferenceSchemas.thinkingLevel.nullish(),
  verboseLevel: preferenceSchemas.verboseLevel.nullish(),
  reasoningLevel: preferenceSchemas.reasoningLevel.nullish(),
  elevatedLevel: preferenceSchemas.elevatedLevel
    .refine((level) => level !== "ask", 'approval prompts are not supported: expected "on" or "off"')
    .nullish(),
  sendPolicy: preferenceSchemas.sendPolicy.nullish(),
  queueMode: preferenceSchemas.queueMode.nullish(),
});

/** On the wire, `null` clears a field. In a `SessionPatch`, `undefined` does. */
function toSessionPatch(fields: object): SessionPatch {
  const definedEntries = Object.entries(fields).filter(([, value]) => value !== undefined);
  return Object.fromEntries(definedEntries.map(([field, value]) => [field, value ?? undefined]));
}

async function formatSession(
  sessions: SessionService,
  summary: SessionSummary,
  { includeDerivedTitles, includeLastMessage }: { includeDerivedTitles?: boolean; includeLastMessage?: boolean },
): Promise<WireSession & { derivedTitle?: string; lastMessagePreview?: string }> {
  const session = toWireSession(summary);
  if (!includeDerivedTitles && !includeLastMessage) return session;
  const preview = await sessions.getPreview(summary.key);
  const title = session.displayName ?? preview.title;
  return {
    ...session,
    derivedTitle: includeDerivedTitles && title ? toExcerpt(title, 60) : undefined,
    lastMessagePreview: includeLastMessage && preview.lastMessage ? toExcerpt(preview.lastMessage, 240) : undefined,
  };
}

export const SESSION_METHODS = {
  "sessions.list": defineMethod(
    z.strictObject({
      agentId: z.string().optional(),
      limit: z.int().min(1).default(200),
      offset: z.int().min(0).default(0),
      activeMinutes: z.number().positive().optional(),
      label: z.string().optional(),
      search: z.string().optional(),
      // Sent by OpenClaw's clients and ignored, because Tidemark has no global or unknown sessions.
      includeGlobal: z.boolean().optional(),
      includeUnknown: z.boolean().optional(),
      ...previewParams,
    }),
    async (engine, { activeMinutes, includeDerivedTitles, includeLastMessage, ...query }) => {
      const ts = Date.now();
      const agent = getAgent(engine.config, query.agentId ?? engine.config.defaultAgent.id);
      const updatedSince = activeMinutes && ts - activeMinutes * 60_000;
      const { sessions, total } = await engine.sessions.list({ ...query, updatedSince });
      const { modelRef, window } = await engine.agents.getDefaultModel(agent);
      const hasMore = query.offset + query.limit < total;
      return {
        ts,
        path: engine.sessions.getStoreLocation(agent.id),
        count: sessions.length,
        totalCount: total,
        limitApplied: query.limit,
        hasMore,
        nextOffset: hasMore ? query.offset + query.limit : null,
        defaults: { ...toWireModel(modelRef), contextTokens: window ?? null, thinkingDefault: agent.thinkingDefault },
        sessions: await Array.fromAsync(sessions, (session) =>
          formatSession(engine.sessions, session, { includeDerivedTitles, includeLastMessage }),
        ),
      };
    },
  ),

  "sessions.describe": defineMethod(z.strictObject({ ...keyParams, ...previewParams }), async (engine, params) => {
    const key = resolveKey(engine, params);
    const session = await engine.sessions.get(key);
    return { key, session: session ? await formatSession(engine.sessions, session, params) : null };
  }),

  "sessions.create": defineMethod(
    patchParamsSchema.pick({ agentId: true, label: true, displayName: true, model: true, thinkingLevel: true }).extend({
      key: z.string().default(() => randomUUID()),
      parentSessionKey: z.string().optional(),
      // Ignored: they select OpenClaw plugin hooks, which Tidemark does not have.
      emitCommandHooks: z.boolean().optional(),
      succeedsParent: z.boolean().optional(),
    }),
    async (engine, params) => {
      const { agentId, parentSessionKey, label, displayName, model, thinkingLevel } = params;
      const parentKey = parentSessionKey && resolveKey(engine, { key: parentSessionKey, agentId });
      const patch = toSessionPatch({ label, displayName, model, thinkingLevel });
      const { key, row } = await engine.sessions.create(resolveKey(engine, params), patch, parentKey);
      return { ok: true, key, sessionId: row.sessionId, entry: row };
    },
  ),

  "sessions.subscribe": defineMethod(emptyParamsSchema, async (_engine, _params, caller) => {
    if (!caller.subscribeToSessions) throw createInputError("sessions.subscribe needs a WebSocket.");
    caller.subscribeToSessions();
    return { subscribed: true };
  }),

  "sessions.patch": defineMethod(patchParamsSchema, async (engine, params) => {
    const { key: _key, agentId: _agentId, ...fields } = params;
    const { key, row, agent, modelRef } = await engine.sessions.patch(
      resolveKey(engine, params),
      toSessionPatch(fields),
    );
    return {
      ok: true,
      path: engine.sessions.getStoreLocation(agent.id),
      key,
      entry: row,
      resolved: toWireModel(modelRef),
    };
  }),

  "sessions.reset": defineMethod(
    z.strictObject({ ...keyParams, reason: z.enum(["new", "reset"]).optional() }),
    async (engine, params) => {
      const { key, row } = await engine.sessions.reset(resolveKey(engine, params));
      return { ok: true, key, entry: row };
    },
  ),

  "sessions.compact": defineMethod(
    z.strictObject({ ...keyParams, instructions: z.string().optional() }),
    async (engine, params) => {
      const key = resolveKey(engine, params);
      const outcome = await engine.sessions.compact(key, params.instructions);
      if (!outcome.compacted) return { ok: !outcome.hasFailed, key, compacted: false, reason: outcome.reason };
      const { compacted, ...result } = outcome;
      return { ok: true, key, compacted, result };
    },
  ),

  "sessions.delete": defineMethod(
    z.strictObject({ ...keyParams, deleteTranscript: z.boolean().default(true) }),
    async (engine, params) => {
      const key = resolveKey(engine, params);
      const archivedPaths = await engine.sessions.delete(key, { archive: params.deleteTranscript });
      return { ok: true, key, deleted: archivedPaths !== undefined, archived: archivedPaths ?? [] };
    },
  ),
};
