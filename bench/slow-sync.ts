import fs from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { syncBuiltinESMExports } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

// Preloaded with --import. Adds `DELAY_MS` to each asynchronous fsync and fdatasync in Node. The syncs of SQLite's
// checkpoints are not affected.
const DELAY_MS = 5;

const file = await open(import.meta.filename);
const fileHandlePrototype: FileHandle = Object.getPrototypeOf(file);
await file.close();

for (const name of ["sync", "datasync"] as const) {
  const originalMethod = fileHandlePrototype[name];
  fileHandlePrototype[name] = function (this: FileHandle) {
    return originalMethod.call(this).then(() => sleep(DELAY_MS));
  };
  const originalFunction = fs[`f${name}`];
  const syncWithDelay = (fd: number, callback: fs.NoParamCallback): void =>
    originalFunction(fd, (error) => setTimeout(callback, DELAY_MS, error));
  Object.assign(fs, { [`f${name}`]: syncWithDelay });
}
syncBuiltinESMExports();
