import type { IncomingMessage } from "node:http";
import type { GatewayContext } from "./client-socket.ts";
import { AUTH_RATE_LIMITED_MESSAGE, CONNECTION_LIMIT_MESSAGE, type ConnectionLimiter } from "./connection-limiter.ts";
import { getRequestToken } from "./http-request.ts";
import { checkHostAndOrigin } from "./origin-check.ts";
import { matchesToken } from "./token.ts";

/** Returns the rejection of a request that must not reach the routes. Each route checks which token it accepts. */
export async function authorizeRequest(
  request: IncomingMessage,
  { engine, token }: GatewayContext,
  limiter: ConnectionLimiter,
): Promise<{ status: number; message: string } | undefined> {
  const { gateway, hooks } = engine.config;
  const message = checkHostAndOrigin(request.headers, gateway);
  if (message) return { status: 403, message };
  const requestToken = getRequestToken(request.headers);
  if (requestToken === undefined) return undefined;
  if (
    [token, hooks.token, ...gateway.http.endpoints.chatCompletions.keys].some(
      (key) => key && matchesToken(requestToken, key),
    )
  )
    return limiter.markAuthenticated(request.socket) ? undefined : { status: 503, message: CONNECTION_LIMIT_MESSAGE };
  // A proxy may add its own token to requests for the page, which requires none.
  const isPageRequest = request.method !== "POST" && !/^\/(v1\/|metrics)/.test(request.url ?? "");
  return isPageRequest
    ? undefined
    : limiter
        .recordAuthFailure(request.socket.remoteAddress)
        ?.then(() => ({ status: 429, message: AUTH_RATE_LIMITED_MESSAGE }));
}
