import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text as readAll } from "node:stream/consumers";

export interface ChatRequest {
  model: string;
  messages: { role: string; content: string | null }[];
  [field: string]: unknown;
}

export interface Call {
  body: ChatRequest;
  headers: IncomingHttpHeaders;
  /** The newest message, without its stamp. */
  text: string;
  response: ServerResponse;
}

export interface ModelServer {
  baseUrl: string;
  close(): void;
}

/**
 * Serves OpenAI's streaming chat API on loopback. `respond` returns the reply, or undefined if it wrote the response.
 */
export async function startModelServer(
  respond: (call: Call) => string | undefined | Promise<string | undefined>,
  responsesByPath: Record<string, unknown> = {},
): Promise<ModelServer> {
  const server = createServer(async (request, response) => {
    const bodyText = await readAll(request).catch(() => "");
    if (!request.url?.endsWith("/chat/completions") || !bodyText) {
      const staticResponse = responsesByPath[request.url ?? ""];
      return void response.writeHead(staticResponse ? 200 : 404).end(JSON.stringify(staticResponse ?? {}));
    }
    const body: ChatRequest = JSON.parse(bodyText);
    const text =
      String(body.messages.at(-1)?.content)
        .split(/^\[\w{3} \d{4}-[^\]]*\] /m)
        .at(-1) ?? "";
    const content = await respond({ body, headers: request.headers, text, response });
    if (content === undefined) return;
    const usage = { prompt_tokens: Math.ceil(bodyText.length / 4), completion_tokens: Math.ceil(content.length / 4) };
    const chunks = [
      { choices: [{ index: 0, delta: { role: "assistant", content } }] },
      { choices: [{ index: 0, delta: {}, finish_reason: "stop" }], usage },
    ];
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(`${chunks.map((chunk) => `data: ${JSON.stringify(chunk)}\n\n`).join("")}data: [DONE]\n\n`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    baseUrl: `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1`,
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}

/** Creates a config whose default model is the server at `baseUrl`. */
export function createModelConfig(
  baseUrl: string,
  contextWindow = 200_000,
  defaults: object = {},
): Record<string, unknown> {
  return {
    models: { providers: { mock: { baseUrl, apiKey: "mock-key", models: [{ id: "mock", contextWindow }] } } },
    agents: { defaults: { model: "mock/mock", ...defaults } },
    session: { reset: { mode: "off" } },
  };
}
