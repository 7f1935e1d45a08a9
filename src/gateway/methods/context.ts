import { z } from "zod";
import { omitImageData } from "../protocols/openclaw/wire-types.ts";
import { defineMethod } from "./method.ts";
import { keyParams, resolveKey } from "./params.ts";

const checkpointParamsSchema = z.strictObject({ ...keyParams, checkpointId: z.string() });

export const CONTEXT_METHODS = {
  "sessions.context": defineMethod(
    z.strictObject({ ...keyParams, full: z.boolean().optional() }),
    async (engine, params) => {
      const { system, tools, messages, ...report } = await engine.sessions.getContextReport(resolveKey(engine, params));
      const wireMessages = messages.map(({ role, content }) => ({ role, content: omitImageData(content) }));
      return { ...report, request: params.full ? { system, tools, messages: wireMessages } : undefined };
    },
  ),

  "sessions.compaction.list": defineMethod(z.strictObject(keyParams), async (engine, params) => {
    const key = resolveKey(engine, params);
    return { ok: true, key, checkpoints: await engine.sessions.listCheckpoints(key) };
  }),

  "sessions.compaction.get": defineMethod(checkpointParamsSchema, async (engine, params) => {
    const key = resolveKey(engine, params);
    return { ok: true, key, checkpoint: await engine.sessions.getCheckpoint(key, params.checkpointId) };
  }),

  "sessions.compaction.branch": defineMethod(checkpointParamsSchema, async (engine, params) => {
    const sourceKey = resolveKey(engine, params);
    const checkpoint = await engine.sessions.getCheckpoint(sourceKey, params.checkpointId);
    const { key, row } = await engine.branches.forkBeforeCompaction(checkpoint);
    return { ok: true, sourceKey, key, sessionId: row.sessionId, checkpoint, entry: row };
  }),
};
