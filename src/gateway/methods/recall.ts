import { z } from "zod";
import { type Content, getContentText, toBlocks } from "../../transcript/message.ts";
import { SEARCH_ROLES } from "../../transcript/searchable.ts";
import { defineMethod } from "./method.ts";
import { keyParams, resolveKey, sessionKeyParams } from "./params.ts";

const timeSchema = z
  .union([z.number(), z.string().transform(Date.parse)])
  .pipe(z.number("expected milliseconds or an ISO date"));
const roleSchema = z.preprocess(
  (value) => (/^tool(result)?$/i.test(String(value)) ? "toolResult" : String(value).toLowerCase()),
  z.enum(SEARCH_ROLES),
);
const summarizeSchema = z.boolean().default(true);

export const RECALL_METHODS = {
  "sessions.search": defineMethod(
    z.strictObject({
      query: z.string(),
      sessionKeys: z.array(z.string()).min(1).max(1000).optional(),
      agentId: z.string().optional(),
      limit: z.int().min(1).max(200).default(10),
      role: roleSchema.optional(),
      since: timeSchema.optional(),
      until: timeSchema.optional(),
    }),
    async (engine, { sessionKeys, agentId, role, ...request }) => {
      const keys = sessionKeys?.map((key) => resolveKey(engine, { key, agentId }));
      const { hits, ...progress } = await engine.sessions.search({ ...request, keys, agentId, roles: role && [role] });
      const results = hits.map(({ key, sessionId, entryId, role, time, snippet, score }) => ({
        ...{ sessionKey: key, sessionId: sessionId || "notes", messageId: entryId },
        ...{ role, timestamp: time, snippet, score },
      }));
      return { results, ...progress };
    },
  ),

  "sessions.export": defineMethod(
    z.strictObject({ ...keyParams, sessionId: z.string().optional(), cursor: z.string().optional() }),
    (engine, params) => engine.sessions.export(resolveKey(engine, params), params),
  ),

  "sessions.branches.list": defineMethod(z.strictObject(sessionKeyParams), async (engine, params) => ({
    branches: await engine.branches.list(resolveKey(engine, params)),
  })),

  "sessions.branches.switch": defineMethod(
    z.strictObject({ ...sessionKeyParams, leafEntryId: z.string(), summarize: summarizeSchema }),
    async (engine, params) => {
      await engine.branches.switchTo(resolveKey(engine, params), params.leafEntryId, params);
      return {};
    },
  ),

  "sessions.rewind": defineMethod(
    z.strictObject({ ...sessionKeyParams, entryId: z.string(), summarize: summarizeSchema }),
    async (engine, params) =>
      toEditorFields(await engine.branches.rewind(resolveKey(engine, params), params.entryId, params)),
  ),

  "sessions.fork": defineMethod(
    z.strictObject({ ...sessionKeyParams, entryId: z.string().optional() }),
    async (engine, params) => {
      const { key, message } = await engine.branches.fork(resolveKey(engine, params), params.entryId);
      return { sessionKey: key, ...toEditorFields(message) };
    },
  ),

  "people.export": defineMethod(z.strictObject({ person: z.string() }), (engine, { person }) =>
    engine.people.export(person),
  ),

  "people.forget": defineMethod(
    z.strictObject({ person: z.string(), dryRun: z.boolean().optional() }),
    (engine, params) => engine.people.forget(params.person, params),
  ),
};

function toEditorFields(message: Content | undefined): {
  editorText?: string;
  editorAttachments?: { mimeType: string; data: string }[];
} {
  if (message === undefined) return {};
  const images = toBlocks(message).flatMap((block) =>
    block.type === "image" ? [{ mimeType: block.mimeType, data: block.data }] : [],
  );
  return { editorText: getContentText(message), editorAttachments: images.length > 0 ? images : undefined };
}
