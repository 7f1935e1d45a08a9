import { appendFile, readFile, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { parseObject } from "../../platform/record.ts";
import { Semaphore } from "../../platform/semaphore.ts";
import type { TextFileCache } from "../shared/text-file-cache.ts";
import type { JobFiles } from "../storage.ts";
import { createDirectory, FILE_MODE, replaceFile, statIfExists } from "./disk.ts";
import { syncAncestorDirectories } from "./durability.ts";

/** Stores jobs in `path` (`jobs.json`) and run logs in the `runs` directory next to it. */
export function createJobFiles(path: string, textFiles: TextFileCache): JobFiles {
  const writeMutex = new Semaphore(1);
  const getLogPath = (jobId: string): string => join(dirname(path), "runs", `${jobId}.jsonl`);
  const readLogLines = async (logPath: string): Promise<string[]> =>
    statIfExists(logPath) ? (await readFile(logPath, "utf8")).split("\n").filter((line) => parseObject(line)) : [];
  return {
    location: path,
    read: () => textFiles.read(path),
    change: (edit) =>
      writeMutex.run(new AbortController().signal, async () => {
        await replaceFile(path, edit(await textFiles.read(path)));
        await syncAncestorDirectories(path);
      }),
    listRuns: async (jobId) => (await readLogLines(getLogPath(jobId))).map((line) => parseObject(line) ?? {}),
    async removeRuns(jobId) {
      // An invalid job in an edited file can have a path as its id. Such a job never ran, and has no log.
      if (!/[/\\\0]/.test(jobId)) await rm(getLogPath(jobId), { force: true });
    },
    async logRun(jobId, run, { maxBytes, keepLines }) {
      const logPath = getLogPath(jobId);
      createDirectory(dirname(logPath));
      await appendFile(logPath, `${JSON.stringify(run)}\n`, { mode: FILE_MODE });
      if ((statIfExists(logPath)?.size ?? 0) <= maxBytes) return;
      // Trims to 80% of `maxBytes`, or long lines would cause a rewrite on every run.
      let remainingBytes = maxBytes * 0.8;
      const retainedLines = (await readLogLines(logPath))
        .slice(-keepLines)
        .reverse()
        .filter((line, index) => {
          remainingBytes -= Buffer.byteLength(line) + 1;
          return index === 0 || remainingBytes >= 0;
        });
      await replaceFile(logPath, `${retainedLines.reverse().join("\n")}\n`);
    },
  };
}
