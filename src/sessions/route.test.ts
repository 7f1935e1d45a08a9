import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseConfig } from "../config/config.ts";
import { resolveAudience } from "./audience.ts";
import { canonicalizeKey } from "./key.ts";
import { resolveSessionKey } from "./route.ts";

const createConfig = (session = {}, overrides = {}) =>
  parseConfig({ session: { owners: ["Telegram:1"], ...session }, ...overrides }, "/state");
const directOrigin = { channel: "telegram", chatType: "direct", chatId: "7", senderId: "7" };
const groupOrigin = { ...directOrigin, chatType: "group", chatId: "-100" };
const linkSettings = { identityLinks: { alice: ["telegram:7", "discord:9"] } };

test.each([
  [{}, { ...directOrigin, senderId: "1" }, "main", "owner"],
  [{ mainKey: "Home" }, { ...directOrigin, senderId: "1" }, "home", "owner"],
  [{}, directOrigin, "telegram:direct:7", "person:telegram:direct:7"],
  [{}, { ...directOrigin, senderId: "1", channel: "discord" }, "discord:direct:1", "person:discord:direct:1"],
  [{}, { ...directOrigin, accountId: "Work" }, "telegram:work:direct:7", "person:telegram:work:direct:7"],
  [{ dmScope: "main" }, directOrigin, "main", "owner"],
  [{ dmScope: "per-peer" }, directOrigin, "direct:7", "person:direct:7"],
  [{ dmScope: "per-peer" }, { ...directOrigin, senderId: "1" }, "direct:1", "person:direct:1"],
  [{ dmScope: "per-channel-peer" }, { ...directOrigin, senderId: "1", accountId: "b" }, "telegram:b:direct:1", "owner"],
  [{ dmScope: "per-peer" }, { ...directOrigin, accountId: "b" }, "telegram:b:direct:7", "person:telegram:b:direct:7"],
  [
    { dmScope: "per-peer", ...linkSettings },
    { ...directOrigin, accountId: "b" },
    "direct:alice",
    "person:linked:alice",
  ],
  [{}, { ...groupOrigin, accountId: "Default" }, "telegram:group:-100", "group:telegram:group:-100"],
  [
    {},
    { ...groupOrigin, accountId: "B", threadId: "4" },
    "telegram:b:group:-100:topic:4",
    "group:telegram:b:group:-100",
  ],
  [
    { dmScope: "per-account-channel-peer" },
    directOrigin,
    "telegram:default:direct:7",
    "person:telegram:default:direct:7",
  ],
  [
    { dmScope: "per-peer", ...linkSettings },
    { ...directOrigin, channel: "discord", senderId: "9" },
    "direct:alice",
    "person:linked:alice",
  ],
  [linkSettings, directOrigin, "telegram:direct:alice", "person:linked:alice"],
  [linkSettings, { ...directOrigin, senderId: "alice" }, "telegram:direct:%61lice", "person:telegram:direct:%61lice"],
  [{}, { ...groupOrigin, senderId: "1" }, "telegram:group:-100", "group:telegram:group:-100"],
  [{}, { ...groupOrigin, threadId: "5" }, "telegram:group:-100:topic:5", "group:telegram:group:-100"],
  [{}, { ...directOrigin, threadId: "5" }, "telegram:direct:7:thread:7:5", "person:telegram:direct:7"],
  [
    {},
    { ...groupOrigin, channel: "slack", chatType: "channel", chatId: "C0Ab", threadId: "1.2" },
    "slack:channel:C0Ab:thread:1.2",
    "group:slack:channel:C0Ab",
  ],
  [
    {},
    { ...groupOrigin, channel: "matrix", chatId: "!a:b.org" },
    "matrix:group:!a%3Ab.org",
    "group:matrix:group:!a%3Ab.org",
  ],
])("%j routes %j to %s", (session, origin, keySuffix, audience) => {
  const config = createConfig(session);
  expect(resolveSessionKey(config, origin)).toBe(`agent:main:${keySuffix}`);
  expect(resolveAudience(config, `agent:main:${keySuffix}`)).toBe(audience);
});

test("the most specific binding selects the agent", () => {
  const bindings = [
    { agentId: "c", match: { channel: "telegram" } },
    { agentId: "p", match: { channel: "telegram", peer: { kind: "dm", id: 7 } } },
    { agentId: "a", match: { channel: "telegram", accountId: "work" } },
  ];
  const config = createConfig({}, { bindings, agents: { list: ["d", "c", "a", "p"].map((id) => ({ id })) } });
  const origins = [
    { ...directOrigin, channel: "slack" },
    groupOrigin,
    { ...groupOrigin, accountId: "work" },
    { ...directOrigin, accountId: "work" },
  ];
  expect(origins.map((origin) => resolveSessionKey(config, origin).split(":")[1])).toEqual(["d", "c", "a", "p"]);
});

describe("a requested session key", () => {
  test.each([
    ["", "agent:main:main", "owner"],
    [" AGENT:Main:MAIN ", "agent:main:main", "owner"],
    ["trip-planning", "agent:main:trip-planning", "owner"],
    ["agent:main:Slack:ROOM:C0Ab:Thread:X", "agent:main:slack:room:C0Ab:thread:X", "group:slack:channel:C0Ab"],
    ["Cron:Job-1", "agent:main:cron:Job-1", "session:cron:Job-1"],
    ["hook:abc", "agent:main:hook:abc", "session:hook:abc"],
    ["openai-user:Ann", "agent:main:openai-user:Ann", "person:openai-user:Ann"],
    ["__proto__", "agent:main:__proto__", "owner"],
  ])("%j is %s", (requestedKey, key, audience) => {
    expect(canonicalizeKey(createConfig(), requestedKey)).toBe(key);
    expect(resolveAudience(createConfig(), key)).toBe(audience);
  });

  test.each(["agent:main", "agent:main:a::b", "a\nb", "agent:nobody:main", "x".repeat(5000)])(
    "%j is rejected",
    (key) => {
      expect(() => canonicalizeKey(createConfig(), key)).toThrow(/session key|no agent/);
    },
  );
});

test("for any ids, two chats never share a key or an audience, and no non-owner gets the owner audience", async () => {
  const chunkArbitrary = fc.constantFrom(
    "a",
    "A",
    ":",
    "%",
    "%3A",
    "%61",
    " ",
    "alice",
    "lice",
    "thread",
    "topic",
    "direct",
    "group",
    "main",
  );
  const id = fc.array(chunkArbitrary, { minLength: 1, maxLength: 3 }).map((chunks) => chunks.join(""));
  const origin = fc.record({
    channel: fc.constantFrom("telegram", "main", "a"),
    accountId: id.map((text) => text.toLowerCase()),
    chatType: fc.constantFrom("direct", "group", "channel"),
    chatId: id,
    senderId: id,
    threadId: fc.option(id, { nil: undefined }),
  });
  const config = createConfig(linkSettings);
  const getChatIdentity = (chatOrigin) =>
    JSON.stringify(
      chatOrigin.chatType === "direct"
        ? [chatOrigin.channel, chatOrigin.accountId, chatOrigin.senderId]
        : [chatOrigin.channel, chatOrigin.accountId, chatOrigin.chatType, chatOrigin.chatId],
    );
  const chatsByName = new Map();
  await fc.assert(
    fc.property(origin, (sampleOrigin) => {
      const key = resolveSessionKey(config, sampleOrigin);
      const audience = resolveAudience(config, key);
      expect(canonicalizeKey(config, key)).toBe(key);
      expect(audience).toMatch(sampleOrigin.chatType === "direct" ? /^person:/ : /^group:/);
      for (const name of [key, audience]) {
        expect(chatsByName.get(name) ?? getChatIdentity(sampleOrigin)).toBe(getChatIdentity(sampleOrigin));
        chatsByName.set(name, getChatIdentity(sampleOrigin));
      }
    }),
    { numRuns: 5000 },
  );
});
