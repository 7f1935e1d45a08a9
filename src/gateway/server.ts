import { once, setMaxListeners } from "node:events";
import type { RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { WebSocketServer } from "ws";
import { describeError, getErrorCode, TidemarkError } from "../platform/error.ts";
import { LIMITS } from "../platform/limits.ts";
import { waitWithTimeout } from "../platform/wait-with-timeout.ts";
import { TICK_INTERVAL_MS } from "./protocols/openclaw/hello-ok.ts";
import { onWireEvents } from "./protocols/openclaw/wire-events.ts";
import { Authenticator } from "./transport/authenticator.ts";
import { authorizeRequest } from "./transport/authorize-request.ts";
import { BackPressure } from "./transport/back-pressure.ts";
import { ClientSocket, type GatewayContext } from "./transport/client-socket.ts";
import { ConnectionLimiter } from "./transport/connection-limiter.ts";
import { EventBroadcaster } from "./transport/event-broadcaster.ts";
import { checkHostAndOrigin } from "./transport/origin-check.ts";

// An ESM import evaluates every export, including `WebSocket`, which loads the whole `fetch` implementation.
const { createServer } = process.getBuiltinModule("node:http");

export interface Gateway {
  /** The `http://` URL that is reachable from this host. */
  url: string;
  /** Returns a single-use link that opens the control page as the owner. */
  createSignInLink(): string;
  /** Lets running turns finish for up to `graceMs`, closes the engine, and then the connections. */
  close(graceMs?: number): Promise<void>;
}

/** Serves an engine over HTTP and WebSocket, on one port. */
export async function startGateway(context: GatewayContext, port: number): Promise<Gateway> {
  const { engine } = context;
  const settings = engine.config.gateway;
  if (engine.config.hooks.enabled && engine.config.hooks.token === context.token)
    throw new TidemarkError(
      "invalid_config",
      "hooks.token must differ from the gateway's token, which can read every session.",
    );
  const shutdownController = new AbortController();
  setMaxListeners(0, shutdownController.signal);
  const authenticator = new Authenticator(context.token);
  const limiter = new ConnectionLimiter(context.log);
  const backPressure = new BackPressure(context.log);
  const broadcaster = new EventBroadcaster();
  const { sockets } = broadcaster;

  // Imported at the first request, because it would add about 20% to the startup time.
  let httpListenerPromise: Promise<RequestListener> | undefined;
  const server = createServer(async (request, response) => {
    if (limiter.enforcePipelineLimit(request, response)) return;
    // A pipelined request gets the socket once the previous response is written, so unread responses cannot pile up.
    if (!response.socket) await new Promise((resolve) => response.once("socket", resolve));
    const rejection = await authorizeRequest(request, context, limiter);
    if (rejection) {
      const { status, message } = rejection;
      const code = status === 403 ? "INVALID_REQUEST" : "UNAVAILABLE";
      response.writeHead(status, { "content-type": "application/json", connection: "close" });
      return void response.end(JSON.stringify({ error: { code, message } }));
    }
    httpListenerPromise ??= import("./transport/http.ts").then(({ createHttpListener }) =>
      createHttpListener(context, shutdownController.signal, backPressure),
    );
    (await httpListenerPromise)(request, response);
  });
  server.on("connection", (stream) => limiter.addConnection(stream));
  const webSocketServer = new WebSocketServer({
    noServer: true,
    maxPayload: LIMITS.payloadBytes,
    verifyClient: ({ req }, callback) => {
      const rejection = checkHostAndOrigin(req.headers, settings);
      callback(rejection === undefined, 403, rejection);
    },
  });
  server.on("upgrade", (request, stream, head) =>
    webSocketServer.handleUpgrade(request, stream, head, (ws) => {
      const socket = new ClientSocket(ws, request.socket, context, { authenticator, limiter, backPressure });
      sockets.add(socket);
      ws.on("close", () => sockets.delete(socket));
    }),
  );

  const host = { loopback: "127.0.0.1", lan: "0.0.0.0" }[settings.bind] ?? settings.bind;
  await once(server.listen(port, host), "listening").catch((error: unknown) => {
    const cause =
      getErrorCode(error) === "EADDRINUSE" ? "the port is in use. Choose another with --port" : describeError(error);
    throw new TidemarkError("unavailable", `Cannot listen on ${host}:${port}: ${cause}.`);
  });
  const unsubscribe = onWireEvents(engine, (event) => broadcaster.send(event));
  const tickTimer = setInterval(
    () => broadcaster.send({ event: "tick", payload: { ts: Date.now() } }),
    TICK_INTERVAL_MS,
  );
  const localHost = { "0.0.0.0": "127.0.0.1", "::": "[::1]" }[host] ?? (host.includes(":") ? `[${host}]` : host);

  const url = `http://${localHost}:${(server.address() as AddressInfo).port}`;
  return {
    url,
    createSignInLink: () => `${url}/#code=${authenticator.createSignInCode()}`,
    async close(graceMs) {
      const closePromise = new Promise((resolve) => server.close(resolve));
      await engine.close(graceMs);
      shutdownController.abort();
      clearInterval(tickTimer);
      unsubscribe();
      broadcaster.send({ event: "shutdown", payload: { reason: "gateway stopping" } });
      for (const socket of sockets) socket.close(1012, "service restart");
      // Lets the last responses drain, then terminates clients that have not completed the close handshake.
      await waitWithTimeout(250, closePromise);
      for (const ws of webSocketServer.clients) ws.terminate();
      server.closeAllConnections();
    },
  };
}
