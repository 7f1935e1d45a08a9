import { loadPlugins, Plugins } from "../compaction/plugins.ts";
import { systemClock } from "../platform/clock.ts";
import { openStorage, type StorageOptions } from "../storage/open-storage.ts";
import { createEngine, type Engine, type EngineOptions } from "./engine.ts";

export interface OpenEngineOptions
  extends Omit<EngineOptions, "storage" | "plugins">,
    Pick<StorageOptions, "sessionsDir" | "lockTimeoutMs"> {
  /**
   * With "read", no plugin is loaded and no MCP server is started, and a state directory that cannot be locked (another
   * process owns it, or its disk is full) is opened read-only.
   */
  access?: "read" | "write";
  /** Loaded plugins that replace those in the config. */
  plugins?: Plugins;
}

/** Loads the plugins, opens the storage and builds the services. Stored work continues only after `resume()`. */
export async function openEngine({ access = "write", ...options }: OpenEngineOptions): Promise<Engine> {
  const { config, clock = systemClock } = options;
  const plugins = options.plugins ?? (access === "write" ? await loadPlugins(config) : new Plugins());
  const storage = await openStorage({ ...options, clock }).catch((error: unknown) => {
    if (access === "write" || config.storage.url) throw error;
    return openStorage({ ...options, clock, readOnly: true }).catch(() => Promise.reject(error));
  });
  if (access === "read") config.mcp = { servers: {} };
  return createEngine({ ...options, storage, plugins });
}
