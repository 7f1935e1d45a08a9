import { expect, test } from "vitest";
import { parseConfig } from "../../config/config.ts";
import { translateSession } from "./translate-session.ts";

test.each([
  ["telegram:group:-100:topic:4", "work", "telegram:work:group:-100:topic:4"],
  ["telegram:group:-100", "default", "telegram:group:-100"],
  ["telegram:direct:7", "work", "telegram:work:direct:7"],
  ["direct:7", "work", "telegram:work:direct:7"],
  ["telegram:work:direct:7", "work", "telegram:work:direct:7"],
  ["main", "work", "main"],
])("the session %s of account %s is imported as %s", (key, accountId, expected) => {
  const row = { deliveryContext: { channel: "telegram", accountId } };
  expect(translateSession(parseConfig({}, "/state"), `agent:main:${key}`, row).key).toBe(`agent:main:${expected}`);
});
