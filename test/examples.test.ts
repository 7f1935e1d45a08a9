import { execFile } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { CLI_PATH, createEnvironment, GATEWAY_COMMAND, startServer } from "./support/processes.ts";
import { createTempDirectory } from "./support/scratch.ts";

const execFileAsync = promisify(execFile);
const pagePaths = ["README.md", ...readdirSync("docs").map((name) => `docs/${name}`)].filter((name) =>
  name.endsWith(".md"),
);
const examples = pagePaths.flatMap((page) =>
  [...readFileSync(page, "utf8").matchAll(/```ts\n(.*?)```/gs)].map(([, code], index) => ({
    name: `${page.replace(/\W/g, "-")}-${index}.ts`,
    code,
  })),
);

const MOCK_MODEL_SOURCE = `import { MockLanguageModelV4 } from "ai/test";
const reply = { content: [{ type: "text", text: "Yes." }], finishReason: {}, usage: { inputTokens: {}, outputTokens: {} }, warnings: [] };
export const yourModel = new MockLanguageModelV4({ doGenerate: reply as never });`;

/** Creates a project with the built package installed, and returns its directory. */
function createProject(files) {
  const directory = createTempDirectory({ "package.json": '{"type":"module"}', ...files });
  mkdirSync(join(directory, "node_modules"));
  symlinkSync(resolve("."), join(directory, "node_modules/tidemark"));
  for (const name of ["ai", "openai", "zod", "@types"])
    symlinkSync(resolve("node_modules", name), join(directory, "node_modules", name));
  return directory;
}

test("the manual's examples compile and print their documented output", async () => {
  const compilerOptions = {
    strict: true,
    module: "nodenext",
    target: "esnext",
    noEmit: true,
    allowImportingTsExtensions: true,
    skipLibCheck: true,
    types: ["node"],
  };
  const directory = createProject({
    ...Object.fromEntries(examples.map(({ name, code }) => [name, code])),
    "your-model.ts": MOCK_MODEL_SOURCE,
    "tsconfig.json": JSON.stringify({ compilerOptions }),
  });
  const { stdout: compilerOutput } = await execFileAsync(resolve("node_modules/.bin/tsc"), ["-p", directory]).catch(
    (error) => error,
  );
  expect(compilerOutput).toBe("");

  const env = createEnvironment(createTempDirectory());
  const gateway = await startServer(GATEWAY_COMMAND, env);
  onTestFinished(() => gateway.stop("SIGKILL"));
  await Promise.all(
    examples.map(async ({ name, code }) => {
      const options = { cwd: createTempDirectory(), env: { ...env, GATEWAY_URL: gateway.url } };
      expect((await execFileAsync(process.execPath, [join(directory, name)], options)).stdout, name).toContain(
        /\/\/ prints: (?:… )?(.+)/.exec(code)[1],
      );
    }),
  );
});

test("the library loads no server, channel, MCP or Postgres code, and the process exits without close()", async () => {
  const directory = createProject({
    "main.js": `import { registerHooks } from "node:module";
      registerHooks({ load: (url, context, next) => (console.log(url), next(url, context)) });
      const tidemark = await (await import("tidemark")).createTidemark();
      console.log((await tidemark.conversation("one").send("Hello")).text);`,
  });
  const { stdout } = await execFileAsync(process.execPath, ["main.js"], {
    cwd: directory,
    env: createEnvironment(createTempDirectory()),
  });
  expect(stdout).toMatch(/dist\/engine\/engine\.js.*language model/s);
  expect(stdout).not.toMatch(
    /grammy|modelcontextprotocol|hono|node_modules\/(ws|pg)|node:http|dist\/(gateway|channels|cli)\/|postgres/,
  );
});

test("on an unsupported Node, the library and the command name the required version", async () => {
  const cwd = createProject({
    "old.js": `Object.defineProperty(process.versions, "node", { value: "20.9.0" });`,
    "main.js": `await (await import("tidemark")).createTidemark();`,
  });
  const env = { ...createEnvironment(createTempDirectory()), PATH: "" };
  const runOnOldNode = (...args) => execFileAsync(process.execPath, ["--import", "./old.js", ...args], { cwd, env });
  const expectedMessage = "requires Node 26 or later, but is running on Node 20.9.0";
  await expect(runOnOldNode("main.js")).rejects.toThrow(expectedMessage);
  await expect(runOnOldNode(CLI_PATH, "--version")).rejects.toThrow(expectedMessage);
});
