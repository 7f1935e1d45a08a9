import { formatTable } from "../src/cli/terminal/table.ts";
import { LIMITS, MB } from "../src/platform/limits.ts";
import { CLI_PATH, TOKEN } from "../test/support/processes.ts";
import type { BenchmarkHarness } from "./harness.ts";
import { measureMedianMs, measureMs, printMetrics } from "./metrics.ts";

const HEAP_MB = 256;
const MESSAGE_LENGTHS = [20_000, 200_000, 2_000_000];
/** When repeated, these strings trigger quadratic backtracking in a vulnerable regular expression. */
const REPEATED_STRINGS = [
  "How is the tide? ",
  "a",
  " ",
  "\n",
  "1",
  ".",
  "a/",
  "a-1",
  "*a ",
  "[",
  "\\",
  "潮",
  "😀",
  "NO_REPLY ",
];

/** Measures rejected requests and large messages in a gateway whose heap is limited to `HEAP_MB`. */
export async function benchmarkLimits(harness: BenchmarkHarness): Promise<void> {
  const command = [process.execPath, `--max-old-space-size=${HEAP_MB}`, CLI_PATH, "gateway", "--port", "0"];
  const { server, runTurn, getRssMb } = await harness.startTidemark(undefined, command);
  const measureRejection = (body: string): Promise<number> =>
    measureMs(async () => {
      const headers = { authorization: `Bearer ${TOKEN}` };
      const response = await fetch(`${server.url}/v1/methods/chat.send`, { method: "POST", headers, body });
      const responseText = await response.text();
      if (![400, 413].includes(response.status) || responseText.length > 2000)
        throw new Error(responseText.slice(0, 2000));
    });
  const attachmentCount = LIMITS.jsonValues - 10;
  await measureRejection("{}");
  printMetrics(`Refusals with a heap of ${HEAP_MB} MB`, {
    "A body of 26 MB, ms": await measureRejection(" ".repeat(26 * MB)),
    "24 MB of brackets, ms": await measureRejection("[".repeat(24 * MB)),
    "24 MB of empty objects, ms": await measureRejection(`[${"{},".repeat(8 * MB)}{}]`),
    "A key of 24 MB, ms": await measureRejection(
      JSON.stringify({ sessionKey: ":".repeat(24 * MB), message: "a", idempotencyKey: "a" }),
    ),
    "As many bad attachments as fit, ms": await measureRejection(
      JSON.stringify({ attachments: Array(attachmentCount).fill(0) }),
    ),
    "Memory after them, MB": getRssMb(),
  });

  let sessionCount = 0;
  const rows: string[][] = [];
  for (const unit of REPEATED_STRINGS) {
    const row = [JSON.stringify(unit)];
    for (const length of MESSAGE_LENGTHS) {
      const text = `tide ${unit.repeat(length / unit.length)} tide`;
      row.push((await measureMedianMs(3, () => runTurn(`agent:main:large-${sessionCount++}`, text))).toFixed(0));
    }
    rows.push(row);
  }
  console.log(`\n${formatTable([["A turn, ms, by characters", ...MESSAGE_LENGTHS.map(String)], ...rows])}`);
  printMetrics("The largest message", {
    "A turn, ms": await measureMs(() => runTurn("agent:main:largest", "tide ".repeat((24 * MB) / 5))),
    "The next turn, ms": await measureMs(() => runTurn("agent:main:largest")),
    "Memory, MB": getRssMb(),
  });
  await server.stop();
}
