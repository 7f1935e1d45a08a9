import type { Handler } from "hono";
import { z } from "zod";
import { validateInput } from "../../../config/values.ts";
import { toAddress } from "../../../sessions/channel.ts";
import { envelopeSchema } from "../../methods/envelope.ts";
import type { GatewayContext } from "../../transport/client-socket.ts";
import { readJsonBody } from "../../transport/http-request.ts";

const inboundSchema = envelopeSchema.extend({ wait: z.boolean().optional() });

/** Accepts a bridge's message. `shutdownSignal` releases the requests that still wait for a reply. */
export function createInboundRoute({ engine }: GatewayContext, shutdownSignal: AbortSignal): Handler {
  return async (context) => {
    const {
      wait,
      attachments: images,
      ...envelope
    } = validateInput(inboundSchema, await readJsonBody(context), "envelope");
    const receipt = await engine.chat.receive({ ...envelope, images });
    if (!wait) await engine.outbox.registerPendingReply(receipt, toAddress(envelope));
    const acknowledgement = { sessionKey: receipt.key, runId: receipt.runId };
    const outcome = wait && (await engine.chat.waitForOutcome(receipt, shutdownSignal).catch(() => undefined));
    if (!outcome) return context.json(acknowledgement, 202);
    const { kind, ...details } = outcome;
    return context.json({ ...acknowledgement, outcome: kind, ...details });
  };
}
