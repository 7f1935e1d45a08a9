import { once } from "node:events";
import { Agent, request } from "node:http";
import { text as readAll } from "node:stream/consumers";
import type { Connection } from "../src/gateway/connection.ts";
import { TOKEN } from "../test/support/processes.ts";

/** Uses `node:http`, because the overhead of `fetch` is about half the duration of a turn. */
export class HttpClient implements Disposable {
  readonly #url: string;
  readonly #agent = new Agent({ keepAlive: true });

  constructor(url: string) {
    this.#url = url;
  }

  async post(path: string, body: unknown, extraHeaders = {}): Promise<string> {
    const headers = { authorization: `Bearer ${TOKEN}`, ...extraHeaders };
    const clientRequest = request(`${this.#url}/v1/${path}`, { method: "POST", agent: this.#agent, headers });
    const [response] = await once(clientRequest.end(JSON.stringify(body)), "response");
    const responseText = await readAll(response);
    if (response.statusCode !== 200) throw new Error(`/v1/${path} failed: ${responseText}`);
    return responseText;
  }

  readonly call: Connection["call"] = async (name, params) => JSON.parse(await this.post(`methods/${name}`, params));

  postInbound(chatId: string, text: string, attachments?: unknown): Promise<string> {
    const origin = { channel: "bench", chatType: "direct", chatId, senderId: chatId };
    return this.post("inbound", { ...origin, messageId: crypto.randomUUID(), text, attachments, wait: true });
  }

  /** Runs a turn in a named conversation of the OpenAI endpoint. */
  postCompletion(user: string, content: unknown, stream = false): Promise<string> {
    const body = { user, messages: [{ role: "user", content }], stream };
    return this.post("chat/completions", body, { "x-tidemark-conversation": "one" });
  }

  [Symbol.dispose](): void {
    this.#agent.destroy();
  }
}
