import { pathToFileURL } from "node:url";
import { type Config, resolvePath } from "../config/config.ts";
import { createConfigError } from "../config/read-config.ts";
import { nameSchema } from "../config/values.ts";
import { describeError } from "../platform/error.ts";
import type { Channel } from "../sessions/channel.ts";
import type { CompactionReason } from "../transcript/entry.ts";
import type { Message } from "../transcript/message.ts";

/** Writes summaries in place of the model. An error or an empty result falls back to the built-in summariser. */
export interface CompactionProvider {
  id: string;
  label?: string;
  summarize(params: {
    messages: Message[];
    previousSummary?: string;
    customInstructions?: string;
    /** The target size of the summary, as a fraction of the size of `messages`. */
    compressionRatio: number;
    summarizationInstructions: { identifierPolicy: "strict" | "off" | "custom"; identifierInstructions?: string };
    signal: AbortSignal;
  }): Promise<string>;
}

export interface BeforeCompactEvent {
  sessionKey: string;
  reason: CompactionReason;
  /** The messages that the compaction replaces. */
  messages: Message[];
  previousSummary?: string;
  customInstructions?: string;
  signal: AbortSignal;
}

/** Cancels the compaction, supplies its summary, or replaces the instructions for the summariser. */
export interface BeforeCompactResult {
  cancel?: boolean;
  summary?: string;
  customInstructions?: string;
}

export type BeforeCompactHook = (
  event: BeforeCompactEvent,
) => BeforeCompactResult | undefined | Promise<BeforeCompactResult | undefined>;

/** The API object passed to a plugin's `register` function. */
export class Plugins {
  readonly providers = new Map<string, CompactionProvider>();
  readonly hooks: BeforeCompactHook[] = [];
  readonly channels: Channel[] = [];

  registerChannel = (channel: Channel): void => {
    if (typeof channel?.send !== "function" || nameSchema.safeParse(channel.id).data !== (channel.id ?? "")) {
      throw new Error("a channel needs a send function, and an id of lower-case letters, digits and dashes");
    }
    this.channels.push(channel);
  };

  registerCompactionProvider = (provider: CompactionProvider): void => {
    if (typeof provider?.id !== "string" || typeof provider.summarize !== "function") {
      throw new Error("a compaction provider needs an id and a summarize function");
    }
    this.providers.set(provider.id, provider);
  };

  on = (event: "session_before_compact", hook: BeforeCompactHook): void => {
    if (event !== "session_before_compact")
      throw new Error(`there is no event "${event}", only session_before_compact`);
    this.hooks.push(hook);
  };
}

/** Loads the configured modules. Each exports `register(api)` by name, as its default, or on its default object. */
export async function loadPlugins(config: Config): Promise<Plugins> {
  const plugins = new Plugins();
  for (const path of config.plugins.load.paths) {
    try {
      const module = await import(pathToFileURL(resolvePath(path, config.stateDir)).href);
      const plugin = typeof module.default === "function" ? { register: module.default } : (module.default ?? module);
      if (typeof plugin.register !== "function") throw new Error("it exports no register function");
      await plugin.register(plugins);
    } catch (error) {
      throw createConfigError(`the plugin ${path}`, [describeError(error)]);
    }
  }
  for (const { provider } of config.agents.values().map((agent) => agent.compaction)) {
    if (provider === undefined || plugins.providers.has(provider)) continue;
    const registeredIds = [...plugins.providers.keys()].join(", ") || "none";
    throw createConfigError("the config", [
      `compaction.provider: no plugin registers "${provider}" (registered: ${registeredIds})`,
    ]);
  }
  return plugins;
}
