import { isDeepStrictEqual } from "node:util";
import { parseConfig } from "../../src/config/config.ts";
import { systemClock } from "../../src/platform/clock.ts";
import { FileStorage } from "../../src/storage/files/file-storage.ts";
import { getContentText } from "../../src/transcript/message.ts";
import type { SentMessage } from "./load-generator.ts";

/** Compares the state directory of a stopped gateway with the sent and imported messages. Returns the differences. */
export async function auditStateDirectory(
  stateDirectory: string,
  sentByKey: ReadonlyMap<string, SentMessage[]>,
  importedByKey: ReadonlyMap<string, string[]>,
): Promise<string[]> {
  const violations: string[] = [];
  const log = { info() {}, warn() {}, error() {} };
  const storage = await FileStorage.open({
    config: parseConfig({}, stateDirectory),
    clock: systemClock,
    log,
    readOnly: true,
  });
  const expectedByKey = new Map(importedByKey);
  for (const [key, messages] of sentByKey) {
    expectedByKey.set(
      key,
      messages.flatMap(({ id, text }) => (text === "/new" ? [text] : [text, `re: ${id}`])),
    );
    for (const { id, text } of messages) {
      const outcome = await storage.getOutcome(key, id);
      if (outcome?.kind !== "replied" || (text !== "/new" && outcome.text !== `re: ${id}`))
        violations.push(`${id} has the outcome ${JSON.stringify(outcome)}`);
    }
  }
  for (const [key, expectedTexts] of expectedByKey) {
    const actualTexts = await readHistoryTexts(storage, key);
    if (isDeepStrictEqual(actualTexts, expectedTexts)) continue;
    const index = [...expectedTexts, undefined].findIndex((text, index) => text !== actualTexts[index]);
    violations.push(
      `${key} has "${actualTexts[index]?.slice(0, 30)}" at index ${index}, expected "${expectedTexts[index]?.slice(0, 30)}"`,
    );
  }
  for (const { key } of (await storage.listRows({ limit: -1 })).rows)
    if (!expectedByKey.has(key)) violations.push(`${key} is an unexpected session key`);
  for (const key of await storage.listPendingKeys()) violations.push(`${key} has a non-empty inbox`);
  await storage.close();
  return violations;
}

/** Returns the user and assistant texts of `key`, oldest first, with "/new" between sessions. */
async function readHistoryTexts(storage: FileStorage, key: string): Promise<string[]> {
  const texts: string[] = [];
  for await (const { sessionId } of storage.listSessions(key)) {
    for await (const { entry } of storage.walkBranch(key, undefined, sessionId)) {
      if (entry.type === "message" && (entry.message.role === "user" || entry.message.role === "assistant"))
        texts.push(getContentText(entry.message.content));
    }
    texts.push("/new");
  }
  // A tool call has no text.
  return texts.slice(0, -1).filter(Boolean).reverse();
}
