import * as fc from "fast-check";
import { marked } from "marked";
import { expect, test } from "vitest";
import { createHarness, MAIN_KEY } from "../../../test/support/harness.ts";
import { CHAT_METHODS } from "../../gateway/methods/chat.ts";
import { sanitizeText } from "../terminal/sanitize.ts";
import { streamMarkdown } from "./export.ts";

test("a Markdown export that exceeds the buffer is identical, even if turns run during the export", async () => {
  const harness = await createHarness({ script: () => "ok" });
  for (const text of ["one", "two", "three", "four"]) await harness.sendAndWait(text);
  const fetchPage = (cursor) =>
    CHAT_METHODS["chat.history"].run(harness.engine, { sessionKey: MAIN_KEY, limit: 3, cursor });
  const expectedMarkdown = (await Array.fromAsync(streamMarkdown(fetchPage))).join("");
  expect(expectedMarkdown.match(/^\w+$/gm).join(" ")).toBe("one ok two ok three ok four ok");

  let fetchCount = 0;
  const fetchPageBetweenTurns = async (cursor) => {
    if (fetchCount++ > 0) await harness.sendAndWait("later");
    return fetchPage(cursor);
  };
  expect((await Array.fromAsync(streamMarkdown(fetchPageBetweenTurns, 1))).join("")).toBe(expectedMarkdown);
  // There are three pages. The newest is buffered, and the other two are fetched twice.
  expect(fetchCount).toBe(5);
});

async function exportMessages(sessionKey, messages) {
  const page = { sessionKey, messages: messages.map((message) => ({ timestamp: 0, __openclaw: {}, ...message })) };
  return sanitizeText((await Array.fromAsync(streamMarkdown(async () => page))).join(""));
}

const createMessage = (role, text, senderName) => ({
  role,
  content: [{ type: "text", text }],
  __openclaw: { senderName },
});

test("no message, name or key adds a heading, rule, HTML, image or link to the export, or hides a later message", async () => {
  const fragments = [
    ..."\n\n\n\n \t\r\u2028\u0001\u202e\\`*_|#<>[]()!:-=~&a中",
    ...[
      "## Assistant",
      "===",
      "---",
      "```",
      "````",
      "~~~",
      "```js\n",
      "    ",
      "> ",
      "- ",
      "1. ",
      "**",
      "|-|-|",
      " `",
      "` ",
    ],
    ...[
      "<img src=x onerror=y>",
      "<!--",
      "<script>",
      "<1@a.bc>",
      "![a](b)",
      "[a]: b",
      "[a](javascript:b)",
      "http://a.bc/",
      "www.a.bc",
    ],
  ];
  const text = fc.string({ unit: fc.constantFrom(...fragments), maxLength: 25, size: "max" });
  const message = fc.tuple(fc.constantFrom("user", "assistant", "toolResult"), text, text);
  await fc.assert(
    fc.asyncProperty(text, fc.array(message, { maxLength: 3 }), fc.boolean(), async (key, messages, gfm) => {
      const allMessages = [
        ...messages.map((fields) => createMessage(...fields)),
        createMessage("assistant", "The end."),
      ];
      const html = marked.parse(await exportMessages(`agent:${key}`, allMessages), { gfm });
      expect(html.match(/<h\d/g)).toEqual(["<h1", ...allMessages.map(() => "<h2")]);
      expect(html).not.toMatch(/<(img|hr|script|!--)|href="(?!http:|mailto:)/);
      expect(html).toMatch(/<\/h2>\n<p>The end.<\/p>\n$/);
    }),
    { seed: 1, numRuns: 1500 },
  );
});

test("ordinary formatting is exported unchanged", async () => {
  const text = [
    "**Done**: issue #12, if a < b && c, in C:\\Users\\me. Use `Array<string>` (see https://example.org/a_b).",
    "- one\n    - two\n1. three",
    "| a | b |\n|---|---|\n| 1 | 2 |",
    "```html\n<h1># Title</h1>\n```",
  ].join("\n\n");
  expect(await exportMessages("key", [createMessage("assistant", text)])).toContain(`\n\n${text}\n\n`);
});

test("escaped text renders as it was typed, under the sender's real role", async () => {
  const html = marked.parse(
    await exportMessages("key", [createMessage("user", "## A <b> &amp; \\* ![a](b)", "assistant")]),
  );
  expect(html).toContain("<h2>assistant (user), ");
  expect(html).toContain("<p>## A &lt;b&gt; &amp;amp; \\* ![a](b)</p>");
});
