import { z } from "zod";
import type { Config } from "../../config/config.ts";
import { canonicalizeKey } from "../../sessions/key.ts";

/** `agentId` selects the agent if the key has no agent prefix. */
export const keyParams = { key: z.string(), agentId: z.string().optional() };
export const sessionKeyParams = { sessionKey: z.string(), agentId: z.string().optional() };

export function resolveKey(
  { config }: { config: Config },
  params: { agentId?: string } & ({ key: string } | { sessionKey: string }),
): string {
  return canonicalizeKey(config, "key" in params ? params.key : params.sessionKey, params.agentId);
}

export const emptyParamsSchema = z.strictObject({});

/** Rejects a request that sets both parameters, because one would override the other. */
export function requireExclusive(firstName: string, secondName: string): z.core.$ZodCheck<Record<string, unknown>> {
  return z.refine(
    (params) => !(params[firstName] && params[secondName]),
    `give ${firstName} or ${secondName}, not both`,
  );
}
