import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";

// Import this first in a test with very many turns. Only a power loss, which the simulation covers, can detect a
// skipped sync. The callback still runs in a later event-loop iteration.

const skipSync = (_fd: number, callback: (error: null) => void): void => void setImmediate(callback, null);
Object.assign(fs, { fsync: skipSync, fdatasync: skipSync });
syncBuiltinESMExports();
