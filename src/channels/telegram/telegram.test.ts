import { join } from "node:path";
import sharp from "sharp";
import { expect, test, vi } from "vitest";
import { BOT_TOKEN, BOT_USER, startBotApi, throwApiError } from "../../../test/support/bot-api-server.ts";
import { startChannels, waitUntil } from "../../../test/support/channel-harness.ts";
import { createHarness, getLastText, hangForever, NOON, repeatWord } from "../../../test/support/harness.ts";
import { createTempDirectory } from "../../../test/support/scratch.ts";
import { TidemarkError } from "../../platform/error.ts";
import { FakeClock } from "../../testing/fake-clock.ts";

const GROUP = { chat: { id: -100, type: "supergroup", title: "Crew" } };
const echoScript = (request) => `re: ${getLastText(request)}`;

async function setUp({ telegram = {}, config = {}, script = echoScript, window, prepare = (_api) => {} } = {}) {
  const clock = new FakeClock(NOON);
  const api = await startBotApi({ now: () => clock.now() });
  prepare(api);
  const channels = { telegram: { botToken: BOT_TOKEN, apiRoot: `${api.apiRoot}/`, allowFrom: ["tg:2"], ...telegram } };
  const harness = await createHarness({
    clock,
    script,
    window,
    config: { session: { owners: ["telegram:1"] }, channels, ...config },
  });
  const channelServer = await startChannels(harness);
  /** Waits until all updates are confirmed, all runs have ended and the outbox is empty. */
  const waitForIdle = async () => {
    await api.waitUntil(() => api.updates.length === 0);
    await harness.engine.waitUntilIdle();
    await waitUntil(async () =>
      expect([await harness.engine.outbox.listUnfinished(), await listOutboxTexts()]).toEqual([[], []]),
    );
  };
  const listOutboxTexts = async () => (await harness.engine.outbox.list()).map(({ value }) => value.text);
  const waitForLog = (pattern) => waitUntil(() => expect(harness.logs.join("\n")).toMatch(pattern));
  const listSessionKeys = () =>
    [...new Set(harness.events.filter(({ type }) => type === "end").map(({ key }) => key))].sort();
  return { harness, api, channelServer, waitForIdle, listOutboxTexts, waitForLog, listSessionKeys };
}

/** A model that streams partial text and blocks until `finishReply` is called. */
function createPausedModel() {
  const completion = Promise.withResolvers();
  const script = (request) => {
    request.onText("Let me **see");
    return completion.promise;
  };
  const waitForDraft = async ({ harness, api }) => {
    api.write(1, "hi");
    await waitUntil(() => expect(harness.events.some(({ type }) => type === "text")).toBe(true));
    harness.clock.advance(1000);
    await waitUntil(async () => expect(await harness.storage.records.list("sending")).toHaveLength(1));
    expect(api.listTexts(1)).toEqual(["Let me **see"]);
  };
  return { script, finishReply: completion.resolve, waitForDraft };
}

test("owners and allowFrom senders are answered once and in order, and an unknown sender receives their id", async () => {
  const { api, waitForIdle, listSessionKeys } = await setUp();
  const first = api.write(1, "a");
  for (const text of ["/start", "b"]) api.write(1, text);
  api.write(2, "c");
  for (const text of ["hello", "anyone?"]) api.write(3, text);
  await waitForIdle();
  api.deliver(first);
  await waitForIdle();
  await api.waitUntil(() => api.listTexts(3).length > 0);
  expect(api.listTexts(1).toSorted()).toEqual([expect.stringContaining("/compact"), "re: a", "re: b"]);
  expect(api.listTexts(1).filter((text) => text.startsWith("re:"))).toEqual(["re: a", "re: b"]);
  expect([api.listTexts(2), api.listTexts(3)]).toEqual([["re: c"], [expect.stringContaining("id is 3;")]]);
  expect(listSessionKeys()).toEqual(["agent:main:main", "agent:main:telegram:direct:2"]);
  expect(api.listCalls("sendChatAction")).not.toEqual([]);
});

test("a group is answered when the bot is mentioned, replied to or given a command", async () => {
  const { harness, api, waitForIdle } = await setUp();
  for (const text of ["chatter", "@Tide_bot2 hi", "/status@other_bot", "/roll"]) api.write(1, text, GROUP);
  api.write(3, "/status", GROUP);
  api.write(1, "in a topic", { ...GROUP, reply_to_message: { from: BOT_USER, forum_topic_created: {} } });
  api.write(9, "@tide_bot hi", { ...GROUP, from: { id: 9, is_bot: true, first_name: "Other" } });
  await waitForIdle();
  expect(api.messages).toEqual([]);
  api.write(1, "🌊 @tide_bot one", GROUP);
  api.write(2, "two", { ...GROUP, reply_to_message: { from: BOT_USER, text: "re" } });
  for (const text of ["/pin@TIDE_bot x", "@tide_bot /pins", "/pins"]) api.write(1, text, GROUP);
  await waitForIdle();
  expect([harness.listRequests("turn").map(getLastText), api.listTexts(-100).length]).toEqual([
    ["🌊 @tide_bot one", "two"],
    5,
  ]);
});

test("groups and topics have their own rules, and a topic its own session", async () => {
  const topics = { 8: { enabled: false }, 9: { allowFrom: [2] } };
  const groups = { "-100": { requireMention: false, groupPolicy: "open", topics } };
  const { api, waitForIdle, listSessionKeys } = await setUp({ telegram: { groups } });
  const chat = { ...GROUP.chat, is_forum: true };
  for (const id of [7, 8, 9]) api.write(3, `topic ${id}`, { chat, is_topic_message: true, message_thread_id: id });
  api.write(3, "general", { chat, message_thread_id: 55 });
  api.write(1, "@tide_bot hi", { chat: { id: -200, type: "group" } });
  await waitForIdle();
  await api.waitUntil(() => api.messages.length === 3);
  expect(listSessionKeys()).toEqual([1, 7].map((id) => `agent:main:telegram:group:-100:topic:${id}`));
  expect(Object.fromEntries(api.messages.map(({ text, thread }) => [text.slice(0, 23), thread]))).toStrictEqual({
    "re: topic 7": 7,
    "re: general": undefined,
    "This group's id is -200": undefined,
  });
  expect(new Set(api.listCalls("sendChatAction").map((call) => call.message_thread_id))).toEqual(new Set([1, 7]));
});

test("a reply follows a group that has become a supergroup, and the log has both ids", async () => {
  const { api, waitForIdle, waitForLog } = await setUp();
  const migration = { migrate_to_chat_id: -1009 };
  const oldGroup = { chat: { id: -9, type: "group" } };
  api.before = (_, { chat_id }) =>
    chat_id === "-9" && throwApiError(400, "Bad Request: group chat was upgraded to a supergroup chat", migration);
  api.write(1, "@tide_bot hi", oldGroup);
  api.write(1, undefined, { ...oldGroup, ...migration });
  await waitForIdle();
  expect(api.listTexts(-1009)).toEqual(["re: @tide_bot hi"]);
  await waitForLog(/-9 has become the supergroup -1009/);
});

test("the model receives link URLs, rich messages and a note about an unsupported attachment", async () => {
  const { harness, api, waitForIdle } = await setUp();
  const createLink = (offset, url) => ({ type: "text_link", offset, length: 4, url });
  const entities = [
    createLink(3, "https://a.example"),
    createLink(11, "https://b.example"),
    { type: "mention", offset: 16, length: 9 },
  ];
  api.write(1, "🌊 this or that @tide_bot", { ...GROUP, entities });
  const blocks = [
    { type: "heading", text: [{ type: "mention", text: "@Tide_bot" }, " ", { type: "bold", text: "Plan" }] },
    { type: "list", items: [{ label: "1.", blocks: [{ type: "paragraph", text: "Rope" }] }] },
    { type: "table", cells: [[{ text: "a" }, { text: { type: "url", text: "b", url: "https://b.example" } }]] },
  ];
  api.write(1, undefined, { ...GROUP, rich_message: { blocks } });
  api.write(1, undefined, { checklist: {} });
  await waitForIdle();
  expect(harness.listRequests("turn").map(getLastText).toSorted()).toEqual([
    "@Tide_bot Plan\n1. Rope\na | b (https://b.example)",
    "[Attached, and cannot be opened here: checklist]",
    "🌊 this (https://a.example) or that (https://b.example) @tide_bot",
  ]);
});

test("a photo reaches the model, a failed photo keeps its caption, and a forwarded command is not executed", async () => {
  const { harness, api, waitForIdle } = await setUp();
  const photo = sharp({ create: { width: 8, height: 8, channels: 3, background: "red" } });
  api.files.set("large", await photo.jpeg().toBuffer());
  api.write(1, undefined, { photo: [{ file_id: "small" }, { file_id: "large" }], caption: "What is it?" });
  api.write(1, "/new", { forward_origin: { type: "hidden_user" } });
  api.write(2, undefined, { photo: [{ file_id: "huge" }], caption: "Big" });
  api.files.set("junk", Buffer.from("no image"));
  api.write(2, undefined, { document: { file_id: "junk", mime_type: "image/png" } });
  await waitForIdle();
  await api.waitUntil(() => api.listTexts(2).length > 0);
  const data = api.files.get("large").toString("base64");
  expect(harness.listRequests("turn").flatMap(({ messages }) => messages[0].content)).toContainEqual({
    type: "image",
    mimeType: "image/jpeg",
    data,
  });
  expect(api.listTexts(1)[1]).toMatch(/Forwarded: This came from outside/);
  expect(api.listTexts(2)).toEqual([expect.stringMatching(/^re: Big\n\n.*too big/), expect.stringMatching(/^re: /)]);
});

test("a draft becomes the reply, also after a restart", async () => {
  const model = createPausedModel();
  const fixture = await setUp(model);
  await model.waitForDraft(fixture);
  await fixture.channelServer.stop();
  await startChannels(await fixture.harness.restart({ script: () => "Let me **see**." }));
  await fixture.api.waitUntil(() => fixture.api.listTexts(1).includes("Let me see."));
  expect(fixture.api.messages).toMatchObject([{ entities: [{ type: "bold", offset: 7, length: 3 }] }]);
});

test("a draft is deleted when the reply is silent", async () => {
  const model = createPausedModel();
  const fixture = await setUp(model);
  await model.waitForDraft(fixture);
  model.finishReply("NO_REPLY");
  await fixture.waitForIdle();
  expect(fixture.api.messages).toEqual([]);
});

test("a reply is resent if its draft was deleted, and sent as plain text if Telegram rejects its link", async () => {
  const model = createPausedModel();
  const fixture = await setUp(model);
  await model.waitForDraft(fixture);
  fixture.api.messages.pop();
  model.finishReply("[here](http://nowhere)");
  await fixture.waitForIdle();
  expect(fixture.api.listTexts(1)).toEqual(["[here](http://nowhere)"]);
});

test("a long reply resumes at the failed part, after retry_after or a restart", async () => {
  const paragraphs = ["a", "b", "c"].map((letter) => letter.repeat(3000));
  const { harness, api, channelServer, waitForLog } = await setUp({ script: () => paragraphs.join("\n\n") });
  api.before = (method, { text }) => {
    if (method === "sendMessage" && text[0] === "b" && harness.clock.now() === NOON) api.setRateLimit(1, 30);
    if (method === "sendMessage" && text[0] === "c") throwApiError(502, "Bad Gateway");
  };
  api.write(1, "go");
  await waitForLog(/429.*again in 30 s/);
  harness.clock.advance(30_000);
  await waitForLog(/502/);
  await channelServer.stop();
  api.before = () => {};
  await startChannels(await harness.restart());
  await api.waitUntil(() => api.messages.length === 3);
  expect(api.listCalls("sendMessage").map(({ text }) => text[0])).toEqual([..."abbcc"]);
  expect(api.listTexts(1)).toEqual(paragraphs);
});

test("blocked and rate-limited chats delay no other chat, and receive their replies later in order", async () => {
  const { harness, api, waitForIdle, listOutboxTexts, waitForLog } = await setUp({ telegram: { allowFrom: [2, 3] } });
  api.blocked.add(2);
  api.setRateLimit(3, 60);
  for (const id of [2, 3]) api.write(id, "a");
  await Promise.all([waitForLog(/403/), waitForLog(/429/)]);
  for (const id of [3, 1]) api.write(id, "b");
  await api.waitUntil(() => api.listTexts(1).length > 0);
  api.blocked.clear();
  api.write(2, "b");
  await waitUntil(async () => expect(await listOutboxTexts()).toEqual(["re: a", "re: b"]));
  expect(api.listCalls("sendMessage").filter(({ chat_id }) => chat_id === "3")).toHaveLength(1);
  harness.clock.advance(60_000);
  await waitForIdle();
  expect([api.listTexts(2), api.listTexts(3)]).toEqual(Array(2).fill(["re: a", "re: b"]));
});

test("forgetting a person erases their pending outbound messages", async () => {
  const { harness, api, waitForIdle, waitForLog } = await setUp({
    script: (request) => (getLastText(request) === "a" ? "A" : hangForever()),
  });
  api.setRateLimit(2, 60);
  for (const text of ["a", "b"]) api.write(2, text);
  await waitForLog(/429/);
  await harness.engine.people.forget("telegram:2");
  harness.clock.advance(60_000);
  api.write(1, "a");
  await waitForIdle();
  expect([api.listTexts(2), await harness.storage.records.list("seen", "agent:main:telegram:direct:2")]).toEqual([
    [],
    [],
  ]);
});

test("failures and notices reach the person, unless the send policy denies it", async () => {
  const steps = [{ calls: [{ name: "pin", arguments: { text: "x" } }] }];
  const { api, waitForIdle } = await setUp({
    script: () => steps.pop() ?? { error: "No such model", status: 404 },
  });
  for (const text of ["/verbose on", "a"]) api.write(1, text);
  await waitForIdle();
  expect(api.listTexts(1)[1]).toMatch(/^🔧 pin.*⚠️.*No such model/s);
  for (const text of ["/send off", "b"]) api.write(1, text);
  await waitForIdle();
  expect(api.listTexts(1)).toHaveLength(3);
});

test("a compaction notice after the turn is delivered after the reply", async () => {
  const config = { agents: { defaults: { compaction: { notifyUser: true } } } };
  const { harness, api, waitForIdle } = await setUp({ config, window: 16_000, script: () => "Noted." });
  while (!harness.events.some(({ type }) => type === "notice")) {
    api.write(1, repeatWord(800));
    await waitForIdle();
  }
  await api.waitUntil(() => api.listTexts(1).at(-1).includes("🧹"));
  expect(api.listTexts(1).slice(-2)).toEqual(["Noted.", expect.stringMatching(/^🧹[^\n]*$/)]);
});

test("an update is not confirmed until its input and its pending delivery are stored", async () => {
  const { harness, api, waitForIdle, waitForLog } = await setUp();
  vi.spyOn(harness.storage, "acceptInput").mockRejectedValueOnce(new TidemarkError("storage_failed", "First."));
  vi.spyOn(harness.engine.outbox, "registerPendingReply").mockRejectedValueOnce(
    new TidemarkError("storage_failed", "Second."),
  );
  api.write(1, "a");
  for (const failure of [/First/, /Second/]) {
    await waitForLog(failure);
    expect(api.updates).toHaveLength(1);
    harness.clock.advance(2000);
  }
  await waitForIdle();
  expect([api.listTexts(1), harness.listRequests("turn").length]).toEqual([["re: a"], 1]);
});

test("a message stays unconfirmed while its queue is full, and blocks neither another chat nor /stop", async () => {
  const script = (request) => (getLastText(request) === "a" ? hangForever() : echoScript(request));
  const { api, waitForIdle } = await setUp({ script, config: { messages: { queue: { cap: 1 } } } });
  for (const text of "abcd") api.write(1, text);
  await api.waitUntil(() => api.updates.length === 2);
  api.write(2, "other");
  await api.waitUntil(() => api.listTexts(2).length === 1);
  expect(api.updates.map(({ message }) => message.text)).toEqual(["c", "d", "other"]);
  api.write(1, "/stop");
  await waitForIdle();
  expect([api.listTexts(1).filter((text) => text.startsWith("re:")), api.listTexts(2)]).toEqual([
    ["re: c", "re: d"],
    ["re: other"],
  ]);
});

test("a message that would block other chats' updates is rejected with a reply", async () => {
  const script = (request) => (getLastText(request) === "other" ? "Here." : hangForever());
  const { api } = await setUp({ script, config: { messages: { queue: { cap: 1 } } } });
  for (const text of "abc") api.write(1, text);
  for (let count = 0; count < 99; count++) api.write(1, "chatter", GROUP);
  api.write(2, "other");
  await api.waitUntil(() => api.messages.length === 2);
  expect([api.listTexts(1), api.listTexts(2)]).toEqual([[expect.stringContaining('"c" was not taken')], ["Here."]]);
});

test("a stalled photo download blocks only its own chat", async () => {
  const { api, waitForIdle } = await setUp();
  const blockedDownload = Promise.withResolvers();
  api.before = (method) => method === "getFile" && blockedDownload.promise;
  api.write(1, undefined, { photo: [{ file_id: "slow" }], caption: "first" });
  await api.waitUntil(() => api.listCalls("getFile").length === 1);
  for (const id of [1, 2]) api.write(id, "second");
  await api.waitUntil(() => api.listTexts(2).length === 1);
  expect([api.listTexts(1), api.updates.length]).toEqual([[], 3]);
  blockedDownload.resolve();
  await waitForIdle();
  expect(api.listTexts(1)).toEqual([expect.stringMatching(/^re: first/), "re: second"]);
});

test("the token may be in a file, and an error about that file quotes neither its name nor its text", async () => {
  const directory = createTempDirectory({ token: `\uFEFF${BOT_TOKEN}\r\n`, wrong: "token=secret" });
  const setUpWithTokenFile = (name) => setUp({ telegram: { botToken: undefined, tokenFile: join(directory, name) } });
  const { api, waitForIdle } = await setUpWithTokenFile("token");
  api.write(1, "a");
  await waitForIdle();
  expect(api.listTexts(1)).toEqual(["re: a"]);
  await expect(setUpWithTokenFile("wrong")).rejects.toThrow(
    /tokenFile:\s+expected a token as @BotFather gives it: [a-z, ]+$/,
  );
  await expect(setUpWithTokenFile(BOT_TOKEN)).rejects.toThrow(/tokenFile:\s+the file cannot be read \(ENOENT\)$/);
});

test("polling recovers from an outage at startup and from a second poller, and no log contains the token", async () => {
  const { harness, api, waitForIdle, waitForLog } = await setUp({
    prepare: (api) => Object.assign(api, { isDown: true }),
  });
  await waitForLog(/cannot be reached \(ECONNRESET\).*Listening again/);
  api.isDown = false;
  harness.clock.advance(1000);
  await api.waitUntil(() => api.listCalls("getUpdates").length === 1);
  await fetch(`${api.apiRoot}/bot${BOT_TOKEN}/getUpdates`, { method: "POST", body: "{}" });
  await waitForLog(/409.*Another program/);
  api.write(1, "a");
  harness.clock.advance(2000);
  await waitForIdle();
  expect(api.listTexts(1)).toEqual(["re: a"]);
  expect(harness.logs.join()).not.toContain("secret");
});

test.each([undefined, "main"])(
  "only an owner's direct chat receives the cause of a failure (dmScope %s)",
  async (dmScope) => {
    const config = { session: { owners: ["telegram:1"], dmScope } };
    const { api, waitForIdle } = await setUp({
      config,
      script: () => ({ error: "No model in org-42", status: 404 }),
    });
    for (const id of [1, 2]) api.write(id, "a");
    api.write(1, "@tide_bot a", GROUP);
    await waitForIdle();
    expect(api.listTexts(1)).toEqual([expect.stringContaining("org-42")]);
    for (const chat of [2, -100])
      expect(api.listTexts(chat)).toEqual([expect.stringMatching(/^⚠️ Something went wrong/)]);
  },
);

test("a failed turn of collected messages sends one failure message", async () => {
  const first = Promise.withResolvers();
  const script = (request) => (getLastText(request) === "a" ? first.promise : { error: "No such model", status: 404 });
  const { harness, api, waitForIdle } = await setUp({ config: { messages: { queue: { mode: "collect" } } }, script });
  api.write(1, "a");
  await waitUntil(() => expect(harness.listRequests("turn")).toHaveLength(1));
  for (const text of "bcd") api.write(1, text);
  await api.waitUntil(() => api.updates.length === 0);
  first.resolve("A");
  await waitForIdle();
  expect(api.listTexts(1)).toEqual(["A", expect.stringContaining("No such model")]);
});
