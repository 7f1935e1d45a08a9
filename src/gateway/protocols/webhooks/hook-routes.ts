import type { HttpBindings } from "@hono/node-server";
import { type Context, Hono } from "hono";
import { z } from "zod";
import { THINKING_LEVELS } from "../../../config/choices.ts";
import { defineEnum, externalIdSchema, nameSchema, validateInput } from "../../../config/values.ts";
import { parseExactJson } from "../../../platform/exact-json.ts";
import { LIMITS } from "../../../platform/limits.ts";
import type { GatewayContext } from "../../transport/client-socket.ts";
import { getRequestToken, readJsonBody } from "../../transport/http-request.ts";
import { matchesToken } from "../../transport/token.ts";
import { toWireError } from "../openclaw/wire-error.ts";

const textSchema = z.string().trim().min(1);
const idempotencyKeySchema = z.string().min(1).max(256).optional();
const wakeSchema = z.strictObject({
  text: textSchema,
  mode: defineEnum(["now", "next-heartbeat"]).default("now"),
  idempotencyKey: idempotencyKeySchema,
});
const agentSchema = z.strictObject({
  message: textSchema,
  name: z.string().max(200).default("Hook"),
  agentId: z.string().optional(),
  sessionKey: z.string().optional(),
  wakeMode: z.literal("now", 'only "now" is supported').optional(),
  deliver: z.boolean().default(true),
  channel: nameSchema.optional(),
  to: externalIdSchema.optional(),
  model: z.string().optional(),
  thinking: defineEnum(THINKING_LEVELS).optional(),
  timeoutSeconds: z.number().positive().optional(),
  idempotencyKey: idempotencyKeySchema,
});

const WILDCARD_PATH = "/:path{.+}";
const SECRET_HEADER_PATTERN = /authorization|cookie|token|secret|api-key/;

export function createHookRoutes({ engine, log }: GatewayContext): Hono<{ Bindings: HttpBindings }> {
  const { token = "", maxBodyBytes, mappings } = engine.config.hooks;
  const respondWithError = (context: Context, error: string, status: 400 | 401 | 404 | 405): Response =>
    context.json({ ok: false, error }, status);
  const readPayload = async (context: Context, parse?: (json: string) => unknown): Promise<Record<string, unknown>> =>
    Object(await readJsonBody(context, Math.min(maxBodyBytes, LIMITS.payloadBytes), parse));
  const getIdempotencyKey = ({ req }: Context): string | undefined =>
    (req.header("idempotency-key") ?? req.header("x-openclaw-idempotency-key")) || undefined;
  const parseRequest = async <Body>(context: Context, schema: z.ZodType<Body>): Promise<Body> => {
    const headerKey = getIdempotencyKey(context);
    return validateInput(
      schema,
      { ...(await readPayload(context)), ...(headerKey && { idempotencyKey: headerKey }) },
      "body",
    );
  };
  const app = new Hono<{ Bindings: HttpBindings }>();
  for (const path of mappings.length > 0 ? [WILDCARD_PATH] : ["/wake", "/agent"]) {
    app.use(path, async (context, next) => {
      if (context.req.query("token") !== undefined)
        return respondWithError(context, "Send the token in a header. URLs are written to logs.", 400);
      if (context.req.method !== "POST") return respondWithError(context, "Use POST.", 405);
      if (matchesToken(getRequestToken(context.env.incoming.headers), token)) return next();
      return respondWithError(context, "Send hooks.token as Authorization: Bearer <token>.", 401);
    });
  }
  app
    .post("/wake", async (context) => {
      const request = await parseRequest(context, wakeSchema);
      await engine.hooks.wake(request);
      return context.json({ ok: true, mode: request.mode });
    })
    .post("/agent", async (context) =>
      context.json({ ok: true, ...(await engine.hooks.runAgent(await parseRequest(context, agentSchema))) }),
    );
  if (mappings.length > 0)
    app.post(WILDCARD_PATH, async (context) => {
      const { req } = context;
      const result = await engine.hooks.applyMapping({
        path: req.param("path").replace(/\/+$/, ""),
        payload: await readPayload(context, parseExactJson),
        headers: Object.fromEntries(Object.entries(req.header()).filter(([name]) => !SECRET_HEADER_PATTERN.test(name))),
        query: req.query(),
        idempotencyKey: validateInput(idempotencyKeySchema, getIdempotencyKey(context), "Idempotency-Key"),
      });
      return result
        ? context.json({ ok: true, ...result })
        : respondWithError(context, "None of hooks.mappings matches.", 404);
    });
  return app.onError((cause, context) => {
    const { error, status } = toWireError(cause, log);
    return context.json({ ok: false, error: error.message }, status);
  });
}
