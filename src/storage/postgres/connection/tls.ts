import { existsSync, readFileSync } from "node:fs";
import { isIP } from "node:net";
import { homedir } from "node:os";
import { join } from "node:path";
import { type ConnectionOptions, checkServerIdentity, getCACertificates, type PeerCertificate } from "node:tls";
import { TidemarkError } from "../../../platform/error.ts";

/** For each `sslmode` of libpq, whether each successive connection attempt uses TLS. */
const ATTEMPTS_BY_MODE = new Map([
  ["disable", [false]],
  ["allow", [false, true]],
  ["prefer", [true, false]],
  ["require", [true]],
  ["verify-ca", [true]],
  ["verify-full", [true]],
  // node-postgres's name for TLS without verification.
  ["no-verify", [true]],
]);
const MODE_BY_SSL_PARAMETER = new Map([
  ["true", "require"],
  ["1", "require"],
  ["no-verify", "no-verify"],
  ["false", "disable"],
  ["0", "disable"],
]);
const TLS_PARAMETER_PATTERN = /^(ssl(mode|rootcert|cert|key|password|crl)?|uselibpqcompat)=/;

/** Removes the TLS parameters from `url`, because the driver's own interpretation of them overrides its `ssl` option. */
export function removeTlsParameters(url: string): string {
  return url.replace(/(?<=\?).*/s, (query) =>
    query
      .split("&")
      .filter((pair) => !TLS_PARAMETER_PATTERN.test(pair))
      .join("&"),
  );
}

/** Returns the driver's `ssl` option for each connection attempt, following libpq. Reads the certificate files. */
export function resolveTlsAttempts(url: string): (ConnectionOptions | false)[] {
  const parameters = new URLSearchParams(/\?.*/s.exec(url)?.[0]);
  const getSetting = (name: string): string | undefined =>
    parameters.getAll(name).at(-1) || process.env[`PG${name.toUpperCase()}`] || undefined;
  const readPem = (name: string, defaultFileName: string): string | undefined => {
    const defaultPath = join(homedir(), ".postgresql", defaultFileName);
    const path = getSetting(name) ?? (existsSync(defaultPath) ? defaultPath : undefined);
    return path && readFileSync(path, "utf8");
  };

  const usesSystemRoots = getSetting("sslrootcert") === "system";
  const requiredMode = getSetting("sslnegotiation") === "direct" ? "require" : "prefer";
  const mode =
    (parameters.has("sslmode") ? undefined : MODE_BY_SSL_PARAMETER.get(parameters.get("ssl") ?? "")) ??
    getSetting("sslmode") ??
    (usesSystemRoots ? "verify-full" : requiredMode);
  const attempts = ATTEMPTS_BY_MODE.get(mode);
  if (!attempts) throw createError(`sslmode "${mode}" is not one of ${[...ATTEMPTS_BY_MODE.keys()].join(", ")}`);
  if (usesSystemRoots && mode !== "verify-full")
    throw createError(`sslrootcert=system requires sslmode=verify-full (received "${mode}")`);
  if (mode === "disable") return [false];

  const ca = usesSystemRoots
    ? [...getCACertificates("system"), ...getCACertificates("default")]
    : readPem("sslrootcert", "root.crt");
  if (mode === "verify-ca" && ca === undefined)
    throw createError("sslmode=verify-ca requires a root certificate in sslrootcert or ~/.postgresql/root.crt");
  const options: ConnectionOptions = {
    ca,
    crl: readPem("sslcrl", "root.crl"),
    cert: readPem("sslcert", "postgresql.crt"),
    key: readPem("sslkey", "postgresql.key"),
    passphrase: parameters.get("sslpassword") ?? undefined,
    // libpq verifies the chain in every mode once it has a root certificate.
    rejectUnauthorized: mode === "verify-full" || (ca !== undefined && mode !== "no-verify"),
    checkServerIdentity: mode === "verify-full" ? verifyHostName : () => undefined,
  };
  return attempts.map((usesTls) => usesTls && options);
}

/** Unlike Node, libpq also matches an IP address against DNS names, and against the CN if there is no IP entry. */
function verifyHostName(host: string, certificate: PeerCertificate): Error | undefined {
  const names = certificate.subjectaltname?.split(", ") ?? [];
  const matchesCommonName = certificate.subject?.CN === host && !names.some((name) => name.startsWith("IP Address:"));
  if (isIP(host) && (matchesCommonName || names.includes(`DNS:${host}`))) return undefined;
  return checkServerIdentity(host, certificate);
}

function createError(reason: string): TidemarkError {
  return new TidemarkError("storage_failed", `Invalid TLS settings for storage.url: ${reason}.`);
}
