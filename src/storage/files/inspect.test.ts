import { readFileSync, writeFileSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { createHarness } from "../../../test/support/harness.ts";
import { inspectSessions } from "./inspect.ts";

/** The next transcript write that contains `marker` ends after it, with ENOSPC. */
const diskFault = vi.hoisted(() => ({ marker: undefined, canTruncate: true }));

vi.mock("node:fs", async (importOriginal) => {
  const fs = await importOriginal<typeof import("node:fs")>();
  return {
    ...fs,
    appendFileSync(target, text) {
      const index = diskFault.marker ? text.indexOf(diskFault.marker) : -1;
      if (index < 0) return fs.appendFileSync(target, text);
      fs.appendFileSync(target, text.slice(0, index + diskFault.marker.length));
      diskFault.marker = undefined;
      throw Object.assign(new Error("ENOSPC: no space left on device"), { code: "ENOSPC" });
    },
    ftruncateSync(fd, length) {
      if (!diskFault.canTruncate) throw new Error("EIO: i/o error");
      fs.ftruncateSync(fd, length);
    },
  };
});

async function listProblems(harness) {
  await harness.engine.waitUntilIdle();
  const findings = await inspectSessions(harness.engine.config, await harness.storage.retention.listInventory("main"));
  return findings.map(({ problem }) => problem);
}

test.each([
  ['{"ty', true],
  ["re: sec", true],
  ["second", false],
  ["re: sec", false],
])("a write that ends at %s is not reported as corruption (truncation works: %s)", async (marker, canTruncate) => {
  const harness = await createHarness();
  await harness.sendAndWait("first");
  Object.assign(diskFault, { marker, canTruncate });
  await harness.sendAndWait("second message");
  await harness.sendAndWait("third");
  expect(diskFault.marker).toBeUndefined();
  expect(await harness.readHistory()).toContain("user: second message");
  expect(await listProblems(harness)).toEqual([]);
});

test.each(["second", "re: sec"])("a transcript truncated at an acknowledged %s is reported", async (marker) => {
  const harness = await createHarness();
  for (const text of ["first", "second message"]) await harness.sendAndWait(text);
  const { sessionFile } = await harness.getRow();
  const text = readFileSync(sessionFile, "utf8");
  writeFileSync(sessionFile, text.slice(0, text.indexOf(marker) + marker.length));
  expect(await listProblems(harness)).toEqual([expect.stringContaining("is not JSON")]);
  await harness.sendAndWait("third");
  expect(await listProblems(harness)).toEqual([expect.stringContaining("is not JSON")]);
});
