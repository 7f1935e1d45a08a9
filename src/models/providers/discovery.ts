import type { ModelSettings } from "../../config/provider-schema.ts";
import type { Log } from "../../platform/log.ts";
import {
  listModels,
  probeLlamaServer,
  probeLmStudio,
  probeOllama,
  type ServerCapabilities,
  type ServerEndpoint,
} from "./local-server.ts";
import type { PiModel } from "./pi-model.ts";

/** The model's configured values. A server can lower `window`, but cannot override the other fields. */
export interface ConfiguredModel extends Pick<ModelSettings, "input" | "tools" | "reasoning"> {
  window?: number;
  isOllama: boolean;
}

/** Probes a server that is not in the catalog for a model's capabilities, until a probe succeeds. */
export class Discovery {
  readonly #model: PiModel;
  readonly #server: ServerEndpoint;
  readonly #config: ConfiguredModel;
  readonly #log: Log;
  #state: "disabled" | "pending" | "done";
  #pendingProbe?: Promise<void>;

  constructor(model: PiModel, server: ServerEndpoint, config: ConfiguredModel, log: Log) {
    this.#model = model;
    this.#server = server;
    this.#config = config;
    this.#log = log;
    // A server of unknown type with a configured window is not probed, since it may not expect those requests.
    this.#state = config.isOllama || config.window === undefined ? "pending" : "disabled";
  }

  onServerHeader(name: string | undefined): void {
    if (name === "llama.cpp" && this.#state === "disabled") this.#state = "pending";
  }

  async discover(options: { canLoad: boolean }): Promise<void> {
    if (this.#state !== "pending") return;
    this.#pendingProbe ??= this.#probeServer(options)
      .then((capabilities) => this.#applyCapabilities(capabilities))
      // The server may start later. If it is still unreachable, the next model call reports the error.
      .catch(() => {})
      .finally(() => {
        this.#pendingProbe = undefined;
      });
    await this.#pendingProbe;
  }

  async #probeServer(options: { canLoad: boolean }): Promise<ServerCapabilities> {
    const { id } = this.#model;
    const server = this.#server;
    const capabilities =
      (this.#config.isOllama ? undefined : await probeLlamaServer(server, id)) ??
      (await probeOllama(server, id, options)) ??
      (await probeLmStudio(server, id));
    return capabilities ?? { window: (await listModels(server)).find((model) => model.id === id)?.window };
  }

  #applyCapabilities(capabilities: ServerCapabilities): void {
    const model = this.#model;
    const config = this.#config;
    model.queue.setLimit(capabilities.slotCount);
    model.hasTools = config.tools ?? capabilities.supportsTools ?? model.hasTools;
    if (capabilities.supportsImages && !config.input) model.spec.input = ["text", "image"];
    if (capabilities.thinkingLevels && config.reasoning !== false) {
      model.spec.reasoning = true;
      model.spec.thinkingLevelMap = capabilities.thinkingLevels;
    }
    if (capabilities.needsMaxTokens) model.spec.compat = { maxTokensField: "max_tokens", ...model.spec.compat };
    if (capabilities.isUnloaded) return;
    this.#state = "done";
    if (capabilities.window === undefined && config.window === undefined) {
      warnUnknownWindow(this.#log, model.ref);
    } else if (capabilities.window !== undefined) {
      if (capabilities.window < (config.window ?? 0)) {
        this.#log.warn(
          {},
          `${model.ref} is configured with a window of ${config.window} tokens, but its server reports ${capabilities.window}.`,
        );
      }
      model.window = Math.min(capabilities.window, config.window ?? capabilities.window);
    }
  }
}

export function warnUnknownWindow(log: Log, ref: string): void {
  log.warn({}, `The window of ${ref} is not known, so 32k tokens are assumed. Set its contextWindow.`);
}
