import type { HttpBindings } from "@hono/node-server";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { type Context, Hono } from "hono";
import type { Config } from "../../../config/config.ts";
import { validateInput } from "../../../config/values.ts";
import { TidemarkError } from "../../../platform/error.ts";
import { LIMITS } from "../../../platform/limits.ts";
import type { Outcome } from "../../../storage/input.ts";
import type { GatewayContext } from "../../transport/client-socket.ts";
import { getBearerToken, readJsonBody } from "../../transport/http-request.ts";
import { matchesToken } from "../../transport/token.ts";
import { toWireError } from "../openclaw/wire-error.ts";
import { parseHeaderOptions } from "./headers.ts";
import { chatRequestSchema, parseRequestJson } from "./request.ts";
import { type ApiError, ChatResponse, toErrorBody } from "./response.ts";

type Routes = Hono<{ Bindings: HttpBindings }>;
type RouteContext = Context<{ Bindings: HttpBindings }>;

const PASS_THROUGH_MODEL = "tidemark-passthrough";
const AGENT_MODEL_PATTERN = /^(?:(?:tidemark|openclaw)[/:]|agent:)(?!default$)(.+)$/i;

/** `/chat/completions` and `/models`. */
export function createOpenAiRoutes(gatewayContext: GatewayContext): Routes {
  const { engine, token, log } = gatewayContext;
  const { keys } = engine.config.gateway.http.endpoints.chatCompletions;
  const toApiError = (cause: unknown): ApiError => {
    const { error, status } = toWireError(cause, log);
    return {
      status,
      message: error.message,
      code: status === 401 ? "invalid_api_key" : error.details?.code.toLowerCase(),
    };
  };
  const app: Routes = new Hono();
  for (const path of ["/chat/completions", "/models/*"]) {
    app.use(path, (context, next) => {
      if ([token, ...keys].some((key) => matchesToken(getBearerToken(context), key))) return next();
      throw new TidemarkError("unauthorized", "Send the gateway token or a chat key as Authorization: Bearer <key>.");
    });
  }
  return app
    .get("/models", (context) => context.json({ object: "list", data: listModels(engine.config) }))
    .get("/models/:id{.+}", (context) => {
      const model = listModels(engine.config).find(({ id }) => id === context.req.param("id"));
      return model ? context.json(model) : respondModelNotFound(context, engine.config);
    })
    .post("/chat/completions", (context) => handleChatCompletion(gatewayContext, context, toApiError))
    .onError((cause, context) => {
      const apiError = toApiError(cause);
      return context.json(toErrorBody(apiError), apiError.status as 400);
    });
}

async function handleChatCompletion(
  { engine }: GatewayContext,
  context: RouteContext,
  toApiError: (cause: unknown) => ApiError,
): Promise<Response> {
  const { config, conversations } = engine;
  const { outgoing, incoming } = context.env;
  const closeController = new AbortController();
  outgoing.once("close", () => outgoing.writableFinished || closeController.abort());

  const { model, user, stream, includeUsage, ...body } = validateInput(
    chatRequestSchema,
    await readJsonBody(context, LIMITS.payloadBytes, parseRequestJson),
    "request",
  );
  const headerOptions = parseHeaderOptions(incoming.headers, config.gateway.http.endpoints.chatCompletions.userHeader);
  // Any other model name selects the default agent, so that a client only has to change its base URL.
  const agentId = (headerOptions.agentId ?? AGENT_MODEL_PATTERN.exec(model)?.[1])?.toLowerCase();
  if (agentId && !config.agents.has(agentId)) return respondModelNotFound(context, config);
  const caller = { clientKind: "openai", agentId, user: headerOptions.user ?? user } as const;
  const request = { ...body, caller, isRetry: headerOptions.isRetry, runId: headerOptions.runId };
  const conversationId = headerOptions.conversation;
  await conversations.checkSampling(request);

  const response = new ChatResponse(outgoing, { model, stream, includeUsage });
  const waitOptions = {
    signal: closeController.signal,
    onDelta: stream ? (delta: string) => response.appendText(delta) : undefined,
  };
  const runRequest = async (): Promise<Outcome> => {
    if (model.toLowerCase() === PASS_THROUGH_MODEL) return conversations.passThrough(request, waitOptions);
    const receipt = await (conversationId
      ? conversations.send(conversationId, request)
      : conversations.sendWithHistory(request));
    if (!outgoing.headersSent) outgoing.setHeader("x-tidemark-session", encodeURI(receipt.key));
    return conversations.waitForReply(receipt, waitOptions);
  };
  await runRequest().then(
    (outcome) => response.end(outcome),
    (error: unknown) => response.sendError(toApiError(error)),
  );
  return RESPONSE_ALREADY_SENT;
}

function listModels({ agents }: Config): { id: string; object: "model"; created: number; owned_by: string }[] {
  const ids = ["tidemark", ...(agents.size > 1 ? agents.keys().map((id) => `tidemark/${id}`) : []), PASS_THROUGH_MODEL];
  return ids.map((id) => ({ id, object: "model", created: 0, owned_by: "tidemark" }));
}

function respondModelNotFound(context: RouteContext, config: Config): Response {
  const message = `Unknown model. The models are: ${listModels(config)
    .map(({ id }) => id)
    .join(", ")}.`;
  return context.json(toErrorBody({ status: 404, code: "model_not_found", message }), 404);
}
