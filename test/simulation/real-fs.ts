import fs from "node:fs";

let callDepth = 0;

/** The original `node:fs` functions, without fault injection. */
export const realFs = Object.fromEntries(
  Object.entries(fs).map(([name, originalFunction]) => [
    name,
    (...args) => {
      callDepth++;
      try {
        return originalFunction(...args);
      } finally {
        callDepth--;
      }
    },
  ]),
) as typeof fs;

/** Some `node:fs` functions call others through the module. Those nested calls are not separate steps. */
export function isInRealCall(): boolean {
  return callDepth > 0;
}
