import { resolve } from "node:path";
import { z } from "zod";
import { type Config, parseConfig } from "../config/config.ts";
import { resolveStateDir } from "../config/state-dir.ts";
import { validateInput } from "../config/values.ts";
import type { Model } from "../models/model.ts";
import { TidemarkError } from "../platform/error.ts";
import type { Log } from "../platform/log.ts";
import { checkNodeVersion } from "../platform/version.ts";
import { callerIdSchema, parseConversationKey } from "../sessions/caller.ts";
import { createConversation, requireOpen } from "./conversation.ts";
import { toTidemarkEvent } from "./events.ts";
import { toEngineTool } from "./tool.ts";
import type { Tidemark, TidemarkOptions } from "./types.ts";

/** The users of a bot call a hosted model concurrently, and a waiting call uses few resources. */
const DEFAULT_MAX_CONCURRENT = 256;
const DEFAULT_GRACE_MS = 30_000;

const isFunction = (value: unknown): boolean => typeof value === "function";

const optionsSchema = z.strictObject({
  stateDir: z.string().min(1).optional(),
  model: z
    .union(
      [z.string().min(1), z.custom<Model>((value) => isFunction(Object(value).call))],
      "expected provider/model, a URL or a scriptedModel",
    )
    .optional(),
  instructions: z.string().optional(),
  tools: z
    .array(
      z.object({
        name: z.string().regex(/^[\w-]{1,64}$/, "expected up to 64 letters, digits, dashes and underscores"),
        description: z.string(),
        parameters: z.custom((value) => Object(value) === value, "expected a schema"),
        execute: z.custom(isFunction, "expected a function"),
      }),
    )
    .refine((tools) => new Set(tools.map(({ name }) => name)).size === tools.length, "two tools have the same name")
    .optional(),
  builtInTools: z
    .array(z.enum(["recall", "recall_open", "remember", "pin", "read", "write", "edit", "list"]))
    .optional(),
  config: z.record(z.string(), z.unknown()).optional(),
  log: z.custom<Log>().optional(),
});

const CONSOLE_LOG: Log = {
  info: () => {},
  warn: (_, message) => console.warn(`tidemark: ${message}`),
  // A run's failure reaches the caller as an exception.
  error: (fields, message) => fields.runId ?? console.error(`tidemark: ${message}`),
};

/**
 * Opens a state directory and resumes the turns that an earlier process left unfinished.
 *
 * @example
 * await using tidemark = await createTidemark({ stateDir: "./state" });
 * const reply = await tidemark.conversation({ user: "42", id: "support" }).send("Hello");
 */
export async function createTidemark(options: TidemarkOptions = {}): Promise<Tidemark> {
  const versionError = checkNodeVersion();
  if (versionError) throw new TidemarkError("unavailable", versionError);
  const {
    model,
    instructions,
    builtInTools = ["recall", "recall_open"],
    log = CONSOLE_LOG,
  } = validateInput(optionsSchema, options, "options");
  const config = buildConfig(options);
  for (const warning of config.warnings) log.warn({}, warning);
  const tools = options.tools?.map(toEngineTool) ?? [];
  // Imported late, or an old Node would fail on node:sqlite before the version check.
  const { openEngine } = await import("../engine/open-engine.ts");
  const engine = await openEngine({
    ...{ config, log, tools, env: process.env },
    builtInToolNames: builtInTools.filter((name) => !tools.some((customTool) => customTool.name === name)),
    models: typeof model === "object" ? [model] : [],
  });
  try {
    await engine.catalog.get(engine.catalog.getDefaultModel(config.defaultAgent).ref);
    // Other keys are left for a gateway, which has the tools and channels that they need.
    for (const key of await engine.storage.listPendingKeys())
      if (parseConversationKey(key, "library")) await engine.resume(key);
  } catch (error) {
    await engine.close();
    throw error;
  }
  return {
    conversation: (name) => createConversation(engine, name, instructions),
    on: (listener) =>
      engine.on((engineEvent) => {
        const event = toTidemarkEvent(engineEvent);
        if (event) listener(event);
      }),
    forget: async (user) =>
      void (await requireOpen(engine).people.forget(`library-user:${validateInput(callerIdSchema, user, "user")}`)),
    close: (graceMs = DEFAULT_GRACE_MS) => engine.close(graceMs),
    [Symbol.asyncDispose]: () => engine.close(DEFAULT_GRACE_MS),
  };
}

function buildConfig({ stateDir, model, config: rawConfig = {} }: TidemarkOptions): Config {
  const config = parseConfig(
    rawConfig,
    stateDir ? resolve(stateDir) : resolveStateDir(process.env),
    "the config option",
  );
  if (Object(rawConfig.agents).defaults?.maxConcurrent === undefined) config.maxConcurrent = DEFAULT_MAX_CONCURRENT;
  if (model) config.defaultAgent.model.primary = typeof model === "string" ? model : model.ref;
  return config;
}
