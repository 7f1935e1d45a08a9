import { describe, expect, test, vi } from "vitest";
import { createHarness, getLastText, hangForever } from "../../test/support/harness.ts";
import { scriptedModel } from "../testing/scripted-model.ts";

const createModels = () => ["cheap", "costly"].map((id) => scriptedModel(() => `from ${id}`, { id }));
const config = {
  session: { owners: ["telegram:1"] },
  agents: { defaults: { models: { "test/cheap": { alias: "Small" } } } },
};

test.each([
  ["/think HIGH", "thinkingLevel", "high"],
  ["/verbose: on", "verboseLevel", "on"],
  ["/reason stream", "reasoningLevel", "stream"],
  ["/send off", "sendPolicy", "deny"],
  ["/queue collect", "queueMode", "collect"],
])("%s sets the row, shows it and clears it, without a model", async (command, field, value) => {
  const harness = await createHarness();
  const [name, word] = command.split(" ");
  await harness.sendAndWait(command);
  expect((await harness.sendAndWait(`${name} sideways`)).text).toMatch(/not a choice.*Choose from/);
  expect((await harness.getRow())[field]).toBe(value);
  expect((await harness.sendAndWait(name)).text).toContain(`is ${word.toLowerCase()}.`);
  await harness.sendAndWait(`${name} default`);
  expect((await harness.getRow())[field]).toBeUndefined();
  expect([harness.model.requests, await harness.readHistory()]).toEqual([[], []]);
});

test("/model accepts a name, an alias or a number, and rejects an unknown model", async () => {
  const harness = await createHarness({ config, models: createModels() });
  for (const [choice, reply] of [
    ["small", "from cheap"],
    ["test/costly", "from costly"],
    ["2", "from cheap"],
    ["nope/x", "from cheap"],
    ["default", "re: hi"],
  ]) {
    await harness.sendAndWait(`/model ${choice}`);
    expect([choice, (await harness.sendAndWait("hi")).text]).toEqual([choice, reply]);
  }
  expect((await harness.sendAndWait("/model anthropic/claude-sonet-5")).text).toContain(
    "Did you mean anthropic/claude-sonnet-5?",
  );
});

test("in a group only an owner changes the session", async () => {
  const harness = await createHarness({ config });
  const sendInGroup = (senderId, text) => harness.receiveAndWait({ chatType: "group", chatId: "-5", senderId, text });
  await sendInGroup("2", "hello");
  const initialRow = await harness.getRow("telegram:group:-5");
  for (const text of [
    "/new",
    "/reset and more",
    "/compact",
    "/stop",
    "/model 1",
    "/think high",
    "/send off",
    "/queue steer",
  ]) {
    expect((await sendInGroup("2", text)).text).toMatch(/^Only an owner/);
  }
  expect((await sendInGroup("2", "/status")).text).toContain("agent:main:telegram:group:-5");
  expect(await harness.getRow("telegram:group:-5")).toEqual(initialRow);
  expect((await sendInGroup("1", "/new")).text).toBe("A new session was started.");
});

test("a non-owner can modify their direct chat, limited to the offered models", async () => {
  const harness = await createHarness({ config, models: createModels() });
  const sendDirectMessage = async (text) => (await harness.receiveAndWait({ senderId: "2", chatId: "2", text })).text;
  expect(await sendDirectMessage("/new")).toBe("A new session was started.");
  expect(await sendDirectMessage("/model test/costly")).toMatch(/^Choose one of these/);
  expect(await sendDirectMessage("/model small")).toBe("The model is now test/cheap.");
  expect(await sendDirectMessage("/send off")).toMatch(/^Only an owner/);
});

test("text that only resembles a command is sent to the model", async () => {
  const harness = await createHarness();
  for (const text of ["/etc/hosts is broken", "/newer", "/constructor", "what does /new do?"]) {
    expect((await harness.sendAndWait(text)).text).toBe(`re: ${text}`);
  }
  expect((await harness.sendAndWait("/help")).text).toMatch(/\/status.*\/new.*\/compact.*\/stop.*\/model/s);
});

describe("settings at the start of a message", () => {
  test("apply to one turn, survive a restart, and are omitted from the prompt and the row", async () => {
    let harness = await createHarness({ config, models: createModels(), script: hangForever });
    const receipt = await harness.send("/THINK high /v: on\r\nWhy is\nthe sea salty?");
    await vi.waitFor(() => expect(harness.model.requests).toHaveLength(1));
    harness = await harness.restart({ script: () => "Rivers." });
    await harness.engine.chat.waitForOutcome(receipt);
    expect([harness.getLastRequest().thinking, getLastText(harness.getLastRequest())]).toEqual([
      "high",
      "Why is\nthe sea salty?",
    ]);
    expect((await harness.sendAndWait("/model small And rivers?")).text).toBe("from cheap");
    expect([(await harness.sendAndWait("And?")).text, harness.getLastRequest().thinking]).toEqual(["Rivers.", "off"]);
    expect(Object.keys(await harness.getRow()).filter((field) => /Level|Override/.test(field))).toEqual([]);
  });

  test("are stored in the row if no message follows", async () => {
    const harness = await createHarness({ config, models: createModels() });
    expect((await harness.sendAndWait("/think low /model small /verbose on")).text.split("\n")).toHaveLength(3);
    expect(await harness.getRow()).toMatchObject({ thinkingLevel: "low", modelOverride: "cheap", verboseLevel: "on" });
    expect(await harness.readHistory()).toEqual([]);
  });

  test("need the same permissions as the commands, and are plain text elsewhere in a message", async () => {
    const harness = await createHarness({ config, models: createModels() });
    const sendDirectMessage = async (text, envelope) =>
      (await harness.receiveAndWait({ senderId: "2", chatId: "2", text, ...envelope })).text;
    expect(await sendDirectMessage("/model test/costly hello")).toMatch(/^Choose one of these/);
    expect(await sendDirectMessage("/think high hello", { chatType: "group", chatId: "-5" })).toMatch(/^Only an owner/);
    expect(await sendDirectMessage("/think hard about it")).toMatch(/not a choice/);
    expect(await sendDirectMessage("/think high /new")).toMatch(/not a choice/);
    expect(await sendDirectMessage("what does /think high do?")).toBe("re: what does /think high do?");
  });

  test("can set the queue mode of one message", async () => {
    const harness = await createHarness({
      script: (request) => (getLastText(request) === "slow" ? hangForever() : "Done."),
    });
    const slowReceipt = await harness.send("slow");
    expect((await harness.sendAndWait("/queue interrupt this first")).text).toBe("Done.");
    expect([await harness.engine.chat.waitForOutcome(slowReceipt), (await harness.getRow()).queueMode]).toMatchObject([
      { kind: "aborted" },
      undefined,
    ]);
  });
});

describe("a bare stop word", () => {
  const script = (request) => (getLastText(request) === "slow" ? hangForever() : `re: ${getLastText(request)}`);

  test.each(["stop", " Stopp! ", "please stop.", "ANHALTEN"])(
    "%j stops a running turn, and is otherwise an ordinary message",
    async (word) => {
      const harness = await createHarness({ script });
      const slowReceipt = await harness.send("slow");
      expect((await harness.sendAndWait(word)).text).toBe("Stopped.");
      expect((await harness.engine.chat.waitForOutcome(slowReceipt)).kind).toBe("aborted");
      expect((await harness.sendAndWait(word)).text).toMatch(/^re: /);
    },
  );

  test("is ignored inside a sentence, or from a sender who may not use /stop", async () => {
    const harness = await createHarness({ config, script });
    const sendInGroup = (senderId, text) => harness.receive({ chatType: "group", chatId: "-5", senderId, text });
    await sendInGroup("1", "slow");
    await sendInGroup("2", "stop");
    await sendInGroup("1", "stop the music");
    expect((await harness.engine.chat.waitForOutcome(await sendInGroup("1", "stop"))).text).toBe("Stopped 3 messages.");
  });
});
