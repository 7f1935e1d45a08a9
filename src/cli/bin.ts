#!/usr/bin/env node
import module from "node:module";
import { checkNodeVersion } from "../platform/version.ts";

const versionError = checkNodeVersion();
if (versionError) {
  console.error(versionError);
  process.exit(1);
}
// The compile cache applies only to modules that are loaded after this call.
module.enableCompileCache();
const { main } = await import("./main.ts");
await main(process.argv);
