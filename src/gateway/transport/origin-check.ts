import type { IncomingHttpHeaders } from "node:http";
import { isIP } from "node:net";
import type { Config } from "../../config/config.ts";

/**
 * Returns an error message for a cross-site request (unknown `Origin`) or DNS rebinding (unknown `Host`). A `Host` that
 * is an IP address cannot be rebound.
 */
export function checkHostAndOrigin(
  { host = "", origin }: IncomingHttpHeaders,
  settings: Config["gateway"],
): string | undefined {
  const hostUrl = URL.parse(`http://${host}`);
  const hostname = hostUrl?.hostname.replace(/^\[|\]$/g, "") ?? "";
  const isAllowedHost =
    hostname === "localhost" ||
    isIP(hostname) !== 0 ||
    settings.allowedHosts.some((entry) => entry.toLowerCase() === hostname);
  if (!isAllowedHost) return "This Host is not allowed. If it is yours, add it to gateway.allowedHosts.";
  const originUrl = origin === undefined ? undefined : URL.parse(origin);
  const isAllowedOrigin =
    originUrl === undefined ||
    (originUrl !== null && originUrl.host === hostUrl?.host) ||
    settings.allowedOrigins.some((entry) => new URL(entry).origin === originUrl?.origin);
  return isAllowedOrigin ? undefined : "This Origin is not allowed. If it is yours, add it to gateway.allowedOrigins.";
}
