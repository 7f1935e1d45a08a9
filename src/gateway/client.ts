import { WebSocket } from "ws";
import { manifest } from "../platform/version.ts";
import { type Connection, openConnection } from "./connection.ts";

export { type Connection, ConnectionLost } from "./connection.ts";

/** Resolves once the gateway has accepted `token`. `url` is its `ws:` or `http:` address. */
export async function connect(url: string, token: string | undefined): Promise<Connection> {
  const ws = new WebSocket(url.replace(/^http/, "ws"), { maxPayload: 0 });
  const client = { id: "cli", version: manifest.version, platform: process.platform, mode: "cli" };
  return openConnection(ws, { url, token, client, terminate: () => ws.terminate() });
}
