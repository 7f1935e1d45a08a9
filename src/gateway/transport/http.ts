import type { RequestListener } from "node:http";
import { getRequestListener, type HttpBindings } from "@hono/node-server";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { type Handler, Hono, type MiddlewareHandler } from "hono";
import { TidemarkError } from "../../platform/error.ts";
import { callMethod } from "../methods/table.ts";
import type { GatewayMetrics } from "../metrics.ts";
import { createPageRoutes } from "../page-routes.ts";
import { createOpenAiRoutes } from "../protocols/openai/routes.ts";
import { toWireError } from "../protocols/openclaw/wire-error.ts";
import { createHookRoutes } from "../protocols/webhooks/hook-routes.ts";
import { createInboundRoute } from "../protocols/webhooks/inbound-route.ts";
import type { BackPressure } from "./back-pressure.ts";
import type { GatewayContext } from "./client-socket.ts";
import { getBearerToken, readJsonBody } from "./http-request.ts";
import { matchesToken } from "./token.ts";

export interface HttpService extends GatewayContext {
  /** If undefined, `/metrics` is not served. */
  metrics?: GatewayMetrics;
}

/** `shutdownSignal` releases the requests that still wait for a reply. */
export function createHttpListener(
  service: HttpService,
  shutdownSignal: AbortSignal,
  backPressure: BackPressure,
): RequestListener {
  const { engine, token, log, metrics } = service;
  const requireToken: MiddlewareHandler = (context, next) => {
    if (matchesToken(getBearerToken(context), token)) return next();
    throw new TidemarkError("unauthorized", "unauthorized: send the gateway token as Authorization: Bearer <token>");
  };
  const app = new Hono();
  // Registered before `requireToken`, because these routes also accept API keys.
  if (engine.config.gateway.http.endpoints.chatCompletions.enabled) app.route("/v1", createOpenAiRoutes(service));
  app
    .on("GET", ["/health", "/healthz"], (context) => context.json({ ok: true }))
    .route("/", createPageRoutes())
    .use("/v1/*", requireToken)
    .post("/v1/inbound", createInboundRoute(service, shutdownSignal))
    .post("/v1/methods/:name", createMethodRoute(service, backPressure))
    .notFound((context) =>
      context.json({ error: { code: "INVALID_REQUEST", message: "There is no such route." } }, 404),
    )
    .onError((cause, context) => {
      const { error, status } = toWireError(cause, log);
      return context.json({ error }, status);
    });
  if (metrics) app.get("/metrics", requireToken, () => metrics.scrape());
  if (engine.config.hooks.enabled) app.route(engine.config.hooks.path, createHookRoutes(service));
  // The providers' SDKs use the global Request and Response too.
  return getRequestListener(app.fetch, { overrideGlobalObjects: false });
}

function createMethodRoute(
  { engine }: GatewayContext,
  backPressure: BackPressure,
): Handler<{ Bindings: HttpBindings }, "/v1/methods/:name"> {
  const { responses } = backPressure;
  return async (context) => {
    const { socket } = context.env.incoming;
    const { outgoing } = context.env;
    const name = context.req.param("name");
    const closeController = new AbortController();
    outgoing.once("close", () => outgoing.writableEnded || closeController.abort());
    const params = await readJsonBody(context);
    try {
      await backPressure.runMethod(name, closeController.signal, async () => {
        const result = await callMethod(engine, name, params);
        if (socket.destroyed) return;
        const body = Buffer.from(JSON.stringify(result) ?? "");
        const bytes = body.length;
        responses.add(socket, bytes);
        outgoing.once("close", () => responses.remove(socket, bytes));
        outgoing.writeHead(200, { "content-type": "application/json", "content-length": bytes }).end(body);
      });
    } catch (error) {
      if (!closeController.signal.aborted || error !== closeController.signal.reason) throw error;
    }
    return RESPONSE_ALREADY_SENT;
  };
}
