import { writeFileSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { parseCommand } from "../src/commands/parse.ts";
import { COMMANDS } from "../src/commands/table.ts";
import { parseConfig } from "../src/config/config.ts";
import { resolveAudience } from "../src/sessions/audience.ts";
import { canonicalizeKey, parseKey } from "../src/sessions/key.ts";
import { getVisiblePrefix, getVisibleText, isSilent } from "../src/sessions/silent-token.ts";
import { normalizeStoredKey } from "../src/storage/files/store/parse-store.ts";
import { readLinesBackward } from "../src/storage/files/transcripts/lines.ts";
import { createHarness } from "./support/harness.ts";
import { createTempDirectory } from "./support/scratch.ts";

// Fuzz tests of the project's parsers. For more cases: RUNS=100 npx vitest run fuzz --testTimeout=0
const createRunOptions = (baseRunCount) => ({ numRuns: baseRunCount * Number(process.env.RUNS ?? 1) });
const config = parseConfig({ session: { mainKey: "home", resetTriggers: ["start over"] } }, "/state");
const EDGE_CASE_STRINGS = ["", " ", "\n", "\r\n", "\u00A0", "\uFEFF", "\0", "\uD83D", "😀", "İ", "%", "__proto__"];
const createTextArbitrary = (tokens, separator, maxLength = 7) =>
  fc
    .array(fc.oneof({ arbitrary: fc.constantFrom(...tokens), weight: 5 }, fc.constantFrom(...EDGE_CASE_STRINGS)), {
      maxLength,
    })
    .map((chunks) => chunks.join(separator));

test("any text is rejected as a key, or canonicalizes idempotently", async () => {
  const tokens = "agent Agent main MAIN home direct DM group room thread Topic cron openai-user Slack Ann %3A".split(
    " ",
  );
  await fc.assert(
    fc.property(
      fc.constantFrom("", "agent:main:", " AGENT:Main:"),
      createTextArbitrary(tokens, ":"),
      (prefix, rest) => {
        let key;
        try {
          key = canonicalizeKey(config, prefix + rest);
        } catch (error) {
          return void expect(error.code).toBe("invalid_request");
        }
        expect([canonicalizeKey(config, key), normalizeStoredKey(key, "main"), parseKey(key).agentId]).toEqual([
          key,
          key,
          "main",
        ]);
        expect(resolveAudience(config, key)).toMatch(/^(owner$|person:|group:|session:)/);
      },
    ),
    createRunOptions(3000),
  );
});

const COMMAND_NAMES = COMMANDS.flatMap(({ names }) => names);

test("a command parses in any case and spacing, with its arguments unchanged, and only at the start", async () => {
  const whitespace = fc.constantFrom(" ", "\n", "\r\n", "\t", "\u00A0");
  const name = fc.mixedCase(fc.constantFrom(...COMMAND_NAMES));
  const suffix = fc.constantFrom("", ":", "@some_bot");
  await fc.assert(
    fc.property(
      name,
      suffix,
      whitespace,
      createTextArbitrary(["/new", "a", "$&", ":"], ""),
      (name, suffix, whitespace, args) => {
        const commandText = `/${name}${suffix}${whitespace}${args}`;
        const invocation = parseCommand(config, { text: whitespace + commandText });
        expect([invocation.command.names.includes(name.toLowerCase()), invocation.args]).toEqual([true, args.trim()]);
        for (const text of [`x ${commandText}`, `/${commandText}`, `/${name}/${args}`, `/${name}7 ${args}`])
          expect(parseCommand(config, { text })).toBeUndefined();
      },
    ),
    createRunOptions(1000),
  );
});

test("every command replies to any arguments, and the session stays usable", async () => {
  const harness = await createHarness();
  const args = createTextArbitrary(
    ["0", "1", "-1", "1e9", "99999999999999999999", "on", "all", "..", "a/b", '"', "*", "("],
    " ",
    3,
  );
  await harness.sendAndWait("hello");
  await fc.assert(
    fc.asyncProperty(fc.constantFrom(...COMMAND_NAMES.filter((name) => name !== "send")), args, async (name, args) => {
      const { kind, text } = await harness.sendAndWait(`/${name} ${args}`);
      expect([kind, text]).toEqual(["replied", expect.not.stringMatching(/undefined|NaN|\[object|Cannot read/)]);
    }),
    createRunOptions(100),
  );
  expect(await harness.sendAndWait("still there")).toMatchObject({ text: "re: still there" });
});

test("readLinesBackward returns the lines before any offset, with their byte ranges", async () => {
  const path = join(createTempDirectory(), "lines");
  // The long chunks put newlines and partial UTF-8 sequences at the boundaries of the first two reads.
  const longChunk = fc.constantFrom(65_533, 65_535, 65_536, 131_071).map((length) => Buffer.alloc(length, "é"));
  const shortChunk = fc.constantFrom([10], [10], [13, 10], [0], [255], [240, 159], [97]).map(Buffer.from);
  const chunks = fc.array(fc.oneof({ arbitrary: shortChunk, weight: 4 }, longChunk), { maxLength: 12 });
  await fc.assert(
    fc.asyncProperty(chunks, fc.nat(4), async (chunks, omittedByteCount) => {
      const fileBytes = Buffer.concat(chunks);
      const bytes = fileBytes.subarray(0, Math.max(0, fileBytes.length - omittedByteCount));
      writeFileSync(path, fileBytes);
      const lines = (await Array.fromAsync(readLinesBackward(path, bytes.length))).reverse();
      expect(lines.map(({ text }) => text)).toEqual(String(bytes).split("\n"));
      expect(lines.every(({ text, start, end }) => bytes.toString("utf8", start, end) === text)).toBe(true);
    }),
    createRunOptions(60),
  );
});

test("the silent-token filter never retracts streamed text, and changes no text without the token", async () => {
  const tokens = [
    "NO_REPLY",
    "no_",
    "Reply",
    "N",
    "_",
    "**",
    "`",
    ".",
    "Hi",
    " ",
    '{"action":',
    '"',
    "}",
    " ".repeat(20),
  ];
  await fc.assert(
    fc.property(createTextArbitrary(tokens, "", 12), (text) => {
      const visibleText = getVisibleText(text);
      if (!/no_\s*reply/i.test(text)) expect(visibleText).toBe(text.trim());
      expect(isSilent(text) ? visibleText === "" : text.trim().startsWith(visibleText)).toBe(true);
      const visiblePrefixes = Array.from({ length: text.length + 1 }, (_, end) => getVisiblePrefix(text.slice(0, end)));
      expect(visiblePrefixes.filter((prefix) => !visibleText.startsWith(prefix))).toEqual([]);
    }),
    createRunOptions(2000),
  );
});
