import * as fc from "fast-check";
import { expect, test } from "vitest";
import { addStamp } from "../../context/stamp.ts";
import { getContentText } from "../../transcript/message.ts";
import { TextNormalizer } from "./text-normalizer.ts";

const STAMP = "[Fri 2027-01-08 12:06 UTC, owner]";
const createNormalizer = (model = {}, id = "test") => new TextNormalizer(model, id);

/** Normalizes `rawText`, and asserts that the output for each of its prefixes is a prefix of the result. */
function normalizeStream(rawText, normalizer = createNormalizer()) {
  const partials = Array.from({ length: rawText.length + 1 }, (_, end) =>
    normalizer.normalizePartial(rawText.slice(0, end)),
  );
  const result = normalizer.normalizeComplete(rawText, false);
  for (const { text, reasoning } of partials.filter(Boolean)) {
    expect(result.text.slice(0, text.length)).toBe(text);
    expect(result.reasoning.slice(0, reasoning.length)).toBe(reasoning);
  }
  return result;
}

test.each([
  "<think>Hm.</think>Lisbon.",
  "\n<think>\nHm.\n</think>\n\nLisbon.",
  "<THINKING>Hm.</Thinking> Lisbon.",
  "<thought>Hm.</thought>Lisbon.",
  "<reasoning>Hm.</reasoning>Lisbon.",
  "<seed:think>Hm.</seed:think>Lisbon.",
  "[THINK]Hm.[/THINK]Lisbon.",
  "◁think▷Hm.◁/think▷Lisbon.",
  "<|begin_of_thought|>Hm.<|end_of_thought|>\n<|begin_of_solution|>Lisbon.<|end_of_solution|>",
  "<|START_THINKING|>Hm.<|END_THINKING|><|START_RESPONSE|>Lisbon.<|END_RESPONSE|>",
  "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Lisbon.<|return|>",
  "<|channel>thought\nHm.<channel|>Lisbon.",
  "Lis<think>Hm.</think>bon.",
  "Lisbon.<think> Hm. </think>",
  "Lisbon.<think>Hm.",
  "<think></think><think>Hm.</think></think>Lisbon.",
  `<think>Hm.</think>\n${STAMP} Lisbon.`,
  `${STAMP} <think>Hm.</think>Lisbon.`,
  `${STAMP} <think> Hm. </think> Lisbon.`,
])("reasoning is separated from the text in %j", (rawText) => {
  expect(normalizeStream(rawText)).toEqual({ text: "Lisbon.", reasoning: "Hm." });
});

test.each([
  ["<think>Hm, the capital", "", "Hm, the capital"],
  ["<think>Write `</think>` or ```.</think>Done.", "Done.", "Write `</think>` or ```."],
  ["<think>a</think>One. <think>b</think> Two.", "One. Two.", "a\n\nb"],
  ["<think>a</think>```\n<think>b</think>\n```", "```\n<think>b</think>\n```", "a"],
  ["```\ncode\n```\n<think>a</think>Done.", "```\ncode\n```\nDone.", "a"],
  ["A ` mark.\n<think>a</think>Done.", "A ` mark.\nDone.", "a"],
])("%j has the text %j", (rawText, text, reasoning) => {
  expect(normalizeStream(rawText)).toEqual({ text, reasoning });
});

test.each([
  "`<think>` opens it and `</think>` closes it.",
  "Use `<think>a</think>`.",
  "Use ``a ` <think>b</think>``.",
  "```xml\n<think>a</think>\n```",
  "~~~\n</think>\n~~~\nDone.",
  "````\n```\n<think>a</think>\n```\n````",
  "- ```\n  <think>a</think>\n  ```",
  "```\n<think>unclosed fence</think>",
  "Example:\n\n    <think>a</think>",
  "The <think> tag opens it, and </think> closes it.",
  "It writes <think>...</think> first.",
  "It ends with </think>.",
  '{"template":"<think>a</think>"}',
  "<result>\n<reasoning>a</reasoning>\n</result>",
  "<result>\n<reasoning>\nA long explanation of the result, in more than one line of plain prose.\n</reasoning>\n</result>",
  "  1 < 2, and a <thin",
  "[Fri 2027-01-08 12:06 UTC](https://example.com) is the date.",
  "[2027-01-08 12:06] server started",
  "[Fri] is fine.",
  `You wrote ${STAMP} before.`,
  "**",
])("%j is unchanged", (rawText) => {
  expect(normalizeStream(rawText)).toEqual({ text: rawText, reasoning: "" });
});

test.each([
  [{ isOwner: true }, "UTC"],
  [{ isOwner: false }, "Asia/Kolkata"],
  [{ isOwner: false, id: "telegram:1", name: "Zoë [x]" }, "America/St_Johns"],
  [{ isOwner: true, system: 'cron "Tides"', id: "telegram:1" }, "Europe/Lisbon"],
])("the stamp of %j in %s is removed", (sender, timeZone) => {
  const message = addStamp({ role: "user", content: "Lisbon.", timestamp: 1_799_409_960_000 }, sender, timeZone);
  expect(normalizeStream(getContentText(message.content)).text).toBe("Lisbon.");
});

test.each([`${STAMP}\n\n`, `${STAMP} ${STAMP} `, `**${STAMP}** `, " [Fri 2027-01-08 12:06:30 UTC] "])(
  "the stamp variant %j is removed",
  (prefix) => expect(normalizeStream(`${prefix}Lisbon.`).text).toBe("Lisbon."),
);

test("after a reply without an opening tag, the model's stream is buffered until the closing tag", () => {
  const model = {};
  const rawText = "Portugal, so Lisbon.\n</think>\n\nLisbon.";
  const expected = { text: "Lisbon.", reasoning: "Portugal, so Lisbon." };
  expect(createNormalizer(model).normalizeComplete(rawText, false)).toEqual(expected);
  expect(normalizeStream(rawText, createNormalizer(model))).toEqual(expected);
  expect(normalizeStream(rawText, createNormalizer({}, "Qwen3-30B-A3B-Thinking-2507"))).toEqual(expected);
  expect(createNormalizer(model).normalizeComplete("Portugal, so", true)).toEqual({
    text: "",
    reasoning: "Portugal, so",
  });
  expect(normalizeStream("Lisbon.", createNormalizer(model)).text).toBe("Lisbon.");
  expect(createNormalizer(model).normalizePartial("Lis").text).toBe("Lis");
});

test("streamed text is a prefix of the final text for any mix of tags, code and stamps", async () => {
  const tokens = [
    ...["<think>", "</think>", "[THINK]", "[/THINK]", "<reasoning>", "</reasoning>", "<|end|>", "<th", "<", "["],
    ...["`", "``", "```", "~~~", "\n", " ", "    ", ".", '"', "(", "**", "word", STAMP],
  ];
  await fc.assert(
    fc.property(fc.array(fc.constantFrom(...tokens), { maxLength: 12, size: "max" }), (chunks) => {
      const rawText = chunks.join("");
      // The first pass detects a missing opening tag, the only case in which a stream restarts.
      const model = {};
      createNormalizer(model).normalizeComplete(rawText, false);
      normalizeStream(rawText, createNormalizer(model));
    }),
    { numRuns: 500 },
  );
});
