import { createTidemark } from "../src/library/index.ts";
import { createModelConfig } from "../test/support/model-server.ts";
import { measureMedianMs } from "./metrics.ts";

// A child process that embeds the library and prints the median turn duration in milliseconds.
const [stateDir, modelUrl = ""] = process.argv.slice(2);
await using tidemark = await createTidemark({ stateDir, config: createModelConfig(modelUrl) });
console.log(await measureMedianMs(200, () => tidemark.conversation("one").send("Hello")));
