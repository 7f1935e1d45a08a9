import { defineConfig } from "vite";

// The CLI is bundled, because resolving and loading about 400 modules would take a third of its startup time. Chunks
// are two directories below the package root, like the sources that resolve paths relative to it.
export default defineConfig({
  logLevel: "warn",
  ssr: { noExternal: ["zod"] },
  build: {
    ssr: true,
    target: "node26",
    outDir: "dist/cli",
    license: { fileName: "LICENSES.md" },
    rolldownOptions: {
      input: { bin: "src/cli/bin.ts", thread: "src/storage/files/search/thread.ts" },
      output: { chunkFileNames: "[name].js" },
    },
  },
});
