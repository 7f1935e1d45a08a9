import type { Config } from "../config/config.ts";
import { normalizeIdentity } from "../config/session-schema.ts";

/**
 * Returns one id for all identities of a person: `linked:NAME` for a name or a member of `session.identityLinks`, and
 * otherwise the normalised `channel:id`.
 */
export function getPersonId({ session }: Config, identityOrLinkName: string): string {
  const identity = normalizeIdentity(identityOrLinkName);
  const link = Object.entries(session.identityLinks).find(([name, ids]) => name === identity || ids.includes(identity));
  return link ? `linked:${link[0]}` : identity;
}
