import { expect, test } from "vitest";
import { validateInput } from "../../config/values.ts";
import { CHAT_METHODS } from "./chat.ts";
import { CRON_METHODS } from "./cron.ts";
import { MAINTENANCE_METHODS } from "./maintenance.ts";
import { PAGE_METHODS } from "./page.ts";

const METHODS = { ...CHAT_METHODS, ...CRON_METHODS, ...MAINTENANCE_METHODS, ...PAGE_METHODS };

test.each([
  ["chat.history", { sessionKey: "main", cursor: "a", messageId: "b" }, "cursor or messageId, not both"],
  ["sessions.timeline", { key: "main", cursor: "a", around: "b" }, "cursor or around, not both"],
  ["sessions.cleanup", { agent: "work", allAgents: true }, "agent or allAgents, not both"],
  ["cron.add", { enabeld: false }, 'did you mean "enabled"'],
  ["cron.update", { id: "a", patch: { delivry: {} } }, 'did you mean "delivery"'],
])("%s rejects %j instead of ignoring a parameter", (name, params, expectedMessage) => {
  expect(() => validateInput(METHODS[name].params, params, "params")).toThrow(expectedMessage);
});
