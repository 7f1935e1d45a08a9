import type { Config } from "../config/config.ts";
import type { Payer } from "../models/usage-tracking.ts";
import type { Input } from "../storage/input.ts";
import { resolveAudience } from "./audience.ts";
import { resolveSessionKey } from "./route.ts";
import type { Snapshot } from "./session.ts";

/** A user is charged for their direct chat, and for the turns that they start in a group. */
export function resolvePayer(
  config: Config,
  { agent, audience, row }: Pick<Snapshot, "agent" | "audience"> & Partial<Pick<Snapshot, "row">>,
  input?: Input,
): Payer {
  const { sender, machine, address = machine?.to?.address } = input ?? {};
  const senderId = audience.startsWith("group:") ? sender?.id?.slice(sender.id.indexOf(":") + 1) : undefined;
  const directKey = address && senderId && resolveSessionKey(config, { ...address, chatType: "direct", senderId });
  const payerAudience = directKey ? resolveAudience(config, directKey) : audience;
  return {
    agent,
    person: payerAudience.startsWith("person:") ? payerAudience : undefined,
    requestedAt: input?.receivedAt ?? row?.lastInteractionAt ?? row?.updatedAt,
  };
}
