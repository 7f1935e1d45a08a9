import type { BridgeSettings } from "../config/channel-schema.ts";
import { toWireOutbound } from "../gateway/protocols/openclaw/wire-events.ts";
import { getErrorCode } from "../platform/error.ts";
import type { Channel } from "../sessions/channel.ts";
import { createDeliveryError } from "./delivery-error.ts";

const REQUEST_TIMEOUT_MS = 30_000;
/** These statuses reject the message itself. Any other may be a transient failure of the bridge. */
const PERMANENT_FAILURE_STATUSES = [410, 413, 422];

/** Posts outbound messages to `url`. The bridge submits inbound messages to `/v1/inbound`. */
export function createBridgeChannel(id: string, { url, token }: BridgeSettings): Channel {
  return {
    id,
    async send(message, signal) {
      const response = await fetch(url, {
        method: "POST",
        headers: { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) },
        body: JSON.stringify(toWireOutbound(message.sessionKey, message.id, message)),
        redirect: "manual",
        signal: AbortSignal.any([signal, AbortSignal.timeout(REQUEST_TIMEOUT_MS)]),
      }).catch((error: Error) => {
        // `url` may contain a secret, so omit `error.message`, which could quote it.
        throw createDeliveryError(
          `channels.bridges.${id}.url cannot be reached (${getErrorCode(error.cause) ?? error.name}).`,
        );
      });
      await response.body?.cancel();
      if (response.ok) return;
      throw createDeliveryError(`channels.bridges.${id}.url answered ${response.status}.`, {
        retryAfterMs: Number(response.headers.get("retry-after")) * 1000,
        isPermanent: PERMANENT_FAILURE_STATUSES.includes(response.status),
      });
    },
  };
}
