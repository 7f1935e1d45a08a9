import { createHmac, randomBytes } from "node:crypto";
import { DAY_MS, HOUR_MS } from "../../platform/clock.ts";
import { matchesToken } from "./token.ts";

const CODE_TTL_MS = HOUR_MS;
const DEVICE_TOKEN_TTL_MS = 30 * DAY_MS;

/**
 * Authenticates a browser without the gateway token. A sign-in code is single-use, because links leak into logs and
 * histories. The browser then stores a device token, which survives restarts until the gateway token changes.
 */
export class Authenticator {
  readonly #token: string;
  readonly #expiryByCode = new Map<string, number>();

  constructor(token: string) {
    this.#token = token;
  }

  createSignInCode(): string {
    for (const [code, expiresAt] of this.#expiryByCode) if (expiresAt < Date.now()) this.#expiryByCode.delete(code);
    const code = randomBytes(16).toString("base64url");
    this.#expiryByCode.set(code, Date.now() + CODE_TTL_MS);
    return code;
  }

  /** Accepts the gateway token, a device token or a sign-in code, which it consumes. */
  verifyCredential(credential: string): boolean {
    const expiresAt = Number.parseInt(credential, 10);
    const isValidCode = (this.#expiryByCode.get(credential) ?? 0) > Date.now();
    this.#expiryByCode.delete(credential);
    return (
      isValidCode ||
      matchesToken(credential, this.#token) ||
      (expiresAt > Date.now() && matchesToken(credential, this.#signDeviceToken(expiresAt)))
    );
  }

  createDeviceToken(): string {
    return this.#signDeviceToken(Date.now() + DEVICE_TOKEN_TTL_MS);
  }

  #signDeviceToken(expiresAt: number): string {
    return `${expiresAt}.${createHmac("sha256", this.#token).update(`page ${expiresAt}`).digest("base64url")}`;
  }
}
