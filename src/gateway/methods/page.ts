import { z } from "zod";
import { createInputError } from "../../platform/error.ts";
import { omitImageData } from "../protocols/openclaw/wire-types.ts";
import { defineMethod } from "./method.ts";
import { emptyParamsSchema, keyParams, requireExclusive, resolveKey } from "./params.ts";

const optionalString = z.string().optional();

/** Methods that the control page uses in addition to OpenClaw's. */
export const PAGE_METHODS = {
  "page.code": defineMethod(emptyParamsSchema, async (_engine, _params, { authenticator }) => {
    if (!authenticator) throw createInputError("page.code needs a WebSocket to a running gateway.");
    return { code: authenticator.createSignInCode() };
  }),

  "sessions.timeline": defineMethod(
    z
      .strictObject({
        ...keyParams,
        limit: z.int().min(1).max(1000).default(60),
        cursor: optionalString,
        around: optionalString,
        after: optionalString,
        sessionId: optionalString,
      })
      .check(
        requireExclusive("cursor", "around"),
        ...["cursor", "around", "sessionId"].map((paramName) => requireExclusive("after", paramName)),
      ),
    async (engine, params) => {
      const timeline = await engine.inspector.getTimeline(resolveKey(engine, params), params);
      const items = timeline.items.map((item) =>
        item.kind === "message"
          ? { ...item, message: { ...item.message, content: omitImageData(item.message.content) } }
          : item,
      );
      return { ...timeline, items };
    },
  ),

  "sessions.draft": defineMethod(z.strictObject(keyParams), async (engine, params) => ({
    draft: engine.inspector.getDraft(resolveKey(engine, params)),
  })),

  "sessions.image": defineMethod(
    z.strictObject({ ...keyParams, cursor: z.string(), block: z.int().min(0), sessionId: optionalString }),
    (engine, params) => engine.inspector.getImage(resolveKey(engine, params), params),
  ),

  "sessions.tokens": defineMethod(z.strictObject({ ...keyParams, cursor: optionalString }), (engine, params) =>
    engine.inspector.getTokenSeries(resolveKey(engine, params), params.cursor),
  ),

  "sessions.compaction.explain": defineMethod(
    z.strictObject({ ...keyParams, checkpointId: z.string() }),
    (engine, params) => engine.inspector.getCompaction(resolveKey(engine, params), params.checkpointId),
  ),

  "sessions.pins": defineMethod(
    z.strictObject({ ...keyParams, add: z.string().trim().optional(), remove: optionalString }),
    async (engine, params) => {
      const key = resolveKey(engine, params);
      const isChange = (params.add ?? params.remove) !== undefined;
      return { pins: await (isChange ? engine.inspector.changePins(key, params) : engine.inspector.listPins(key)) };
    },
  ),

  "sessions.notes": defineMethod(z.strictObject({ ...keyParams, path: optionalString }), (engine, params) =>
    engine.inspector.getNotes(resolveKey(engine, params), params.path),
  ),
};
