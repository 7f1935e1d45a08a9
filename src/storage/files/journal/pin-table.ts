import type { Pin } from "../../storage.ts";
import type { Journal } from "./journal.ts";

export function readPins(journal: Journal, key: string): Pin[] {
  return journal.parseJson(journal.get<{ pins: string }>("SELECT pins FROM pins WHERE key = ?", key)?.pins ?? "[]");
}

/** Must be called inside `journal.write`. */
export function savePins(journal: Journal, key: string, pins: readonly Pin[]): void {
  if (pins.length === 0) journal.run("DELETE FROM pins WHERE key = ?", key);
  else journal.run("INSERT OR REPLACE INTO pins VALUES (?, ?)", key, JSON.stringify(pins));
}
