import { describe, expect, test } from "vitest";
import { loadConfig } from "../src/config/load-config.ts";
import { inspectSessions } from "../src/storage/files/inspect.ts";
import { createHarness, getPromptText, MAIN_KEY, NOON, SESSIONS_DIRECTORY } from "./support/harness.ts";
import { toJsonl } from "./support/jsonl.ts";
import { createTempDirectory } from "./support/scratch.ts";

const timestamp = new Date(NOON).toISOString();
const TRANSCRIPT_PATH = `${SESSIONS_DIRECTORY}/s.jsonl`;
const toJsonFile = (value) => `${JSON.stringify(value, null, 2)}\n`;
const job = { id: "j", name: "Frühstück", schedule: { kind: "cron", expr: "0 7 * * *" }, sessionTarget: "isolated" };
const buildJobsFile = (payloadOverrides) =>
  toJsonFile({ jobs: [{ ...job, payload: { kind: "agentTurn", message: "Tea?", ...payloadOverrides } }] });
const BASELINE_FILES = {
  "tidemark.json": toJsonFile({ agents: { list: [{ id: "main", name: "Jürgen" }] } }),
  "cron/jobs.json": buildJobsFile(),
  [`${SESSIONS_DIRECTORY}/sessions.json`]: toJsonFile({
    [MAIN_KEY]: { sessionId: "s", updatedAt: NOON, label: "Köln" },
  }),
  [TRANSCRIPT_PATH]: toJsonl([
    { type: "session", version: 3, id: "s", timestamp },
    {
      type: "message",
      id: "e",
      parentId: null,
      timestamp,
      message: { role: "user", content: "Grüße", timestamp: NOON },
    },
  ]),
  "workspace/AGENTS.md": "# Regeln\n\nSei höflich.\n",
  "workspace/MEMORY.md": "# Notizen\n- Mag Grüntee.\n- Hat ein Boot.\n",
};

/** Returns the observable effects of the files: listings, model requests and reported problems. */
async function observeBehavior(changedFiles) {
  const directory = createTempDirectory({ ...BASELINE_FILES, ...changedFiles });
  const { name } = loadConfig({ TIDEMARK_STATE_DIR: directory }).defaultAgent;
  const harness = await createHarness({ dir: directory });
  const outcomes = [await harness.sendAndWait("Hello."), await harness.sendAndWait("Hello.", "new")];
  const { jobs, problems } = await harness.engine.cron.read();
  const requests = harness.listRequests("turn").map(getPromptText);
  return { name, jobs, problems, outcomes, requests, label: (await harness.getRow()).label, logs: harness.logs };
}
const transformFiles = (transform, pattern = /./) =>
  Object.fromEntries(
    Object.entries(BASELINE_FILES).flatMap(([path, text]) => (pattern.test(path) ? [[path, transform(text)]] : [])),
  );

test("a BOM, line endings, whitespace, JSON5 syntax and keyword case do not change behaviour", async () => {
  const baseline = await observeBehavior({});
  expect(JSON.stringify(baseline)).toMatch(/Jürgen.*Frühstück.*höflich.*Grüße.*Grüntee.*Köln/);
  for (const changedFiles of [
    transformFiles((text) => `\uFEFF${text.replaceAll("\n", "\r\n")}`),
    transformFiles((text) => `\n\n${text.trimEnd()}  `),
    transformFiles((text) => text.replaceAll("\n", "\r"), /\.(json|md)$/),
    transformFiles((text) => `// Mine.\n${text.replace(/\n}/, ",\n}").replace(/"(\w+)":/g, "$1:")}`, /\.json$/),
    transformFiles(
      (text) => text.replace(/"(cron|agentTurn|isolated|main)"/g, (word) => word.toUpperCase()),
      /\.json$/,
    ),
  ])
    expect(await observeBehavior(changedFiles)).toEqual(baseline);
});

describe("unreadable input is reported", () => {
  test.each([
    ["cron/jobs.json", /jobs.json is not text in UTF-8/],
    [`${SESSIONS_DIRECTORY}/sessions.json`, /sessions.json could not be read \(.*utf-8.*quarantined/],
    [TRANSCRIPT_PATH, /transcript of this conversation could not be read/],
    ["workspace/AGENTS.md", /AGENTS.md is not text in UTF-8/],
    ["workspace/MEMORY.md", /MEMORY.md is not text in UTF-8/],
  ])("%s in UTF-16", async (path, message) => {
    expect(
      JSON.stringify(await observeBehavior({ [path]: Buffer.from(`\uFEFF${BASELINE_FILES[path]}`, "utf16le") })),
    ).toMatch(message);
  });

  test("a misspelt key in a job", async () => {
    const { problems } = await observeBehavior({ "cron/jobs.json": buildJobsFile({ modle: "a/b" }) });
    expect(problems).toEqual([expect.stringContaining('payload: unknown key "modle", did you mean "model"?')]);
  });

  test("a malformed message, by doctor", async () => {
    const harness = await createHarness({
      files: { ...BASELINE_FILES, [TRANSCRIPT_PATH]: BASELINE_FILES[TRANSCRIPT_PATH].replace('"user"', '"User"') },
    });
    const findings = await inspectSessions(
      harness.engine.config,
      await harness.storage.retention.listInventory("main"),
    );
    expect(findings).toMatchObject([{ problem: expect.stringMatching(/message at byte \d+ has the wrong shape/) }]);
  });
});
