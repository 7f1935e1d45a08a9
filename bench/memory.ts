import { execFileSync } from "node:child_process";
import { sum } from "../src/platform/record.ts";

export function getProcessTreeRssMb(rootPid: number): number {
  const processes = execFileSync("ps", ["-A", "-o", "pid=,ppid=,rss="], { encoding: "utf8" })
    .trim()
    .split("\n")
    .map((line) => line.trim().split(/\s+/).map(Number));
  const sumRssKb = (subtreePid: number): number =>
    sum(processes, ([pid = 0, parentPid, rssKb = 0]) =>
      pid === subtreePid ? rssKb : parentPid === subtreePid ? sumRssKb(pid) : 0,
    );
  return sumRssKb(rootPid) / 1024;
}
