import { hash } from "node:crypto";

/** Returns a deterministic hash of `values` in the format of a UUID. */
export function deriveUuid(values: readonly unknown[]): string {
  return hash("sha256", JSON.stringify(values)).replace(/^(.{8})(.{4})(.{4})(.{4})(.{12}).*/, "$1-$2-$3-$4-$5");
}
