import { describe, expect, test } from "vitest";
import { createHarness, getLastText, MAIN_KEY } from "../../test/support/harness.ts";

const getStreamedTexts = (harness) =>
  harness.events.filter((event) => event.type === "text").map((event) => event.text);
const GROUP_ENVELOPE = { chatType: "group", chatId: "-5" };

describe("the silent token", () => {
  test.each([
    [[..."NO_REPLY"], { kind: "silent" }, []],
    [["no", "_reply", " since nobody asked"], { kind: "silent" }, []],
    [["N", "o"], { kind: "replied", text: "No" }, ["assistant: No"]],
    [["Done. NO", "_REPLY"], { kind: "replied", text: "Done." }, ["assistant: Done."]],
    [[" "], { kind: "empty" }, []],
  ])("%j", async (text, outcome, history) => {
    const harness = await createHarness({ script: () => ({ text }) });
    expect(await harness.sendAndWait("hi")).toEqual(outcome);
    expect(getStreamedTexts(harness)).toEqual(outcome.text ? [outcome.text] : []);
    expect((await harness.readHistory()).slice(1)).toEqual(history);
  });

  test("text before a tool call is delivered in a direct chat despite a final silent token", async () => {
    const script = (request) =>
      getLastText(request) === "hello" ? { text: "It is 4.", calls: [{ name: "list", arguments: {} }] } : "NO_REPLY";
    const harness = await createHarness({ script });
    expect(await harness.receiveAndWait({})).toMatchObject({ text: "It is 4." });
    expect(harness.getLastRequest().system).not.toContain("NO_REPLY");
    expect(await harness.receiveAndWait(GROUP_ENVELOPE)).toMatchObject({ kind: "silent" });
    expect(harness.getLastRequest().system).toContain("NO_REPLY");
  });
});

describe("the send policy", () => {
  const rules = [
    { action: "allow", match: { channel: "telegram" } },
    { action: "deny", match: { chatType: "room" } },
    { action: "deny", match: { keyPrefix: "telegram:group:-9" } },
  ];

  test.each([
    [{}, "replied"],
    [GROUP_ENVELOPE, "replied"],
    [{ chatType: "channel" }, "withheld"],
    [{ ...GROUP_ENVELOPE, chatId: "-99" }, "withheld"],
    [{ channel: "slack" }, "withheld"],
  ])("by rule, %j is %s", async (envelope, kind) => {
    const harness = await createHarness({ config: { session: { sendPolicy: { default: "deny", rules } } } });
    const receipt = await harness.receive(envelope);
    expect(await harness.engine.chat.waitForOutcome(receipt)).toMatchObject({ kind });
    expect(getStreamedTexts(harness)).toHaveLength(kind === "replied" ? 1 : 0);
    expect(await harness.readHistory(receipt.key)).toEqual(["user: hello", "assistant: re: hello"]);
  });

  test("the session's sendPolicy overrides the rules, even if it changes during the turn", async () => {
    const script = async (request) => {
      if (getLastText(request) === "mute") await harness.engine.sessions.patch(MAIN_KEY, { sendPolicy: "deny" });
      return "ok";
    };
    const harness = await createHarness({ script, config: { session: { sendPolicy: { default: "deny" } } } });
    expect(await harness.sendAndWait("/send on")).toMatchObject({ kind: "replied" });
    expect(await harness.sendAndWait("hi")).toMatchObject({ kind: "replied" });
    expect(await harness.sendAndWait("mute")).toEqual({ kind: "withheld" });
  });
});

test("verbose output and reasoning are emitted separately from the reply", async () => {
  const script = (request) =>
    getLastText(request) === "go" ? { thinking: "Hm.", calls: [{ name: "list", arguments: {} }] } : "Empty.";
  const harness = await createHarness({ script });
  expect(await harness.sendAndWait("go")).toEqual({ kind: "replied", text: "Empty." });
  await harness.sendAndWait("/verbose full");
  await harness.sendAndWait("/reasoning on");
  expect((await harness.sendAndWait("go")).notices).toEqual(["💭 Hm.", "🔧 list {}", "↳ The folder is empty."]);
  await harness.sendAndWait("/reasoning stream");
  await harness.sendAndWait("go");
  expect(harness.events.filter((event) => event.type === "thinking")).toMatchObject([{ delta: "Hm." }]);
});
