/** A subset of pino's logger. Fields and messages must never contain conversation text. */
export type Log = Record<"info" | "warn" | "error", (fields: Record<string, unknown>, message: string) => void>;
