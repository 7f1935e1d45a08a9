import type { ThinkingLevel } from "../config/choices.ts";
import type { Config } from "../config/config.ts";
import { getAgent } from "../config/config.ts";
import type { Catalog } from "../models/catalog.ts";
import type { Clock } from "../platform/clock.ts";
import { DAY_MS } from "../platform/clock.ts";
import { deriveUuid } from "../platform/derive-uuid.ts";
import { createInputError } from "../platform/error.ts";
import type { SessionQueueRegistry } from "../queue/session-queue-registry.ts";
import { canonicalizeKey, getMainKey } from "../sessions/key.ts";
import { buildNoticeChange } from "../sessions/notices.ts";
import { SILENT_TOKEN } from "../sessions/silent-token.ts";
import type { RecordStore, RowStore } from "../storage/storage.ts";
import { wrapUntrustedContent } from "../turn/system-run.ts";
import { isMappingMatch, isTemplate, type MappedRequest, renderTemplate } from "./hook-mappings.ts";
import { type DeliveryTarget, resolveRecipient } from "./recipient.ts";
import { formatSource, startSystemRun } from "./start-system-run.ts";

export interface AgentHook extends Pick<DeliveryTarget, "channel" | "to"> {
  message: string;
  name: string;
  agentId?: string;
  sessionKey?: string;
  deliver: boolean;
  model?: string;
  thinking?: ThinkingLevel;
  timeoutSeconds?: number;
  idempotencyKey?: string;
}

const IDEMPOTENCY_TTL_MS = 7 * DAY_MS;
const REPLY_INSTRUCTION = `[If the person should know of this, tell them. Otherwise reply with ${SILENT_TOKEN}.]`;

export interface HookDependencies {
  config: Config;
  storage: RowStore & RecordStore;
  queues: Pick<SessionQueueRegistry, "accept">;
  catalog: Catalog;
  clock: Clock;
  newId(): string;
}

/** Webhook actions. Each method resolves when its request is durable. */
export class Hooks {
  readonly #dependencies: HookDependencies;

  constructor(dependencies: HookDependencies) {
    this.#dependencies = dependencies;
  }

  /** Sends a system event to the main session. */
  async wake({
    text,
    mode,
    name,
    idempotencyKey,
  }: {
    text: string;
    name?: string;
    mode: "now" | "next-heartbeat";
    idempotencyKey?: string;
  }): Promise<void> {
    const dependencies = this.#dependencies;
    const { config, storage, clock } = dependencies;
    const key = getMainKey(config, config.defaultAgent.id);
    const id = this.#createId("wake", idempotencyKey);
    const event = { source: name ? formatSource("webhook", name) : "webhook", text: wrapUntrustedContent(text) };
    if (mode === "now") {
      const trigger = { kind: "hook", to: await resolveRecipient(dependencies, key, {}) } as const;
      return startSystemRun(dependencies, key, {
        ...event,
        text: `${event.text}\n${REPLY_INSTRUCTION}`,
        runId: id,
        machine: trigger,
        isTrusted: false,
      });
    }
    const { put } = await buildNoticeChange(dependencies, key, event);
    if ((await storage.records.list("seen", id)).length > 0) return;
    // Concurrent duplicates write the same `id`, so only one notice is stored.
    const idempotencyRecord = {
      kind: "seen",
      key: id,
      id: "",
      value: true,
      expiresAt: clock.now() + IDEMPOTENCY_TTL_MS,
    } as const;
    await storage.records.change({
      put: [...put.map((notice) => ({ ...notice, id })), ...(idempotencyKey ? [idempotencyRecord] : [])],
    });
  }

  /** Starts a turn in a session without access to user data. `defaultKey` is from the config and is not checked. */
  async runAgent(
    hook: AgentHook,
    defaultKey = this.#dependencies.config.hooks.defaultSessionKey,
  ): Promise<{ runId: string; sessionKey: string }> {
    const dependencies = this.#dependencies;
    const { config, catalog } = dependencies;
    const { allowRequestSessionKey, allowedSessionKeyPrefixes: prefixes, allowedAgentIds } = config.hooks;
    const agent = hook.agentId === undefined ? config.defaultAgent : getAgent(config, hook.agentId);
    if (
      hook.agentId !== undefined &&
      allowedAgentIds &&
      !allowedAgentIds.some((id) => ["*", agent.id].includes(id.toLowerCase()))
    )
      throw createInputError(`agentId: hooks.allowedAgentIds does not have "${agent.id}"`);
    const requestedKey = hook.sessionKey?.trim();
    if (requestedKey && !allowRequestSessionKey)
      throw createInputError("sessionKey: needs hooks.allowRequestSessionKey");
    if (requestedKey && !prefixes.some((prefix) => requestedKey.toLowerCase().startsWith(prefix.toLowerCase())))
      throw createInputError(
        `sessionKey: expected one that begins with ${prefixes.join(" or ")} (hooks.allowedSessionKeyPrefixes)`,
      );
    if (hook.to && (hook.channel ?? "last") === "last") throw createInputError("channel: needed with to");
    if (hook.model) await catalog.get(catalog.resolveRef(agent, hook.model));
    const runId = this.#createId("agent", hook.idempotencyKey);
    const sessionKey = canonicalizeKey(config, requestedKey || defaultKey || `hook:${runId}`, agent.id);
    const recipient = hook.deliver
      ? await resolveRecipient(dependencies, getMainKey(config, agent.id), hook)
      : undefined;
    await startSystemRun(dependencies, sessionKey, {
      ...{ runId, source: formatSource("webhook", hook.name), isTrusted: false },
      text: `${wrapUntrustedContent(hook.message)}\n[Deal with this as far as it is safe to. ${recipient ? REPLY_INSTRUCTION.slice(1) : "Nobody is sent your reply.]"}`,
      ...{ thinkingLevel: hook.thinking, timeoutMs: hook.timeoutSeconds && hook.timeoutSeconds * 1000 },
      machine: { kind: "hook", to: recipient, model: hook.model },
    });
    return { runId, sessionKey };
  }

  /** Runs the action of the first match in `hooks.mappings`. Returns undefined if none matches. */
  async applyMapping(
    request: MappedRequest,
  ): Promise<{ mode: string } | { runId: string; sessionKey: string } | undefined> {
    const { config, clock } = this.#dependencies;
    const mapping = config.hooks.mappings.find((mapping) => isMappingMatch(mapping, request));
    if (!mapping) return undefined;
    const renderField = (template = ""): string => renderTemplate(template, request, clock.now()).trim();
    const { id, name = id, action, wakeMode: mode, sessionKey = "", deliver = true } = mapping;
    const text = renderField(action === "wake" ? mapping.textTemplate : mapping.messageTemplate);
    if (!text) throw createInputError("The mapping's template renders as empty text for this request body.");
    // Scope the key to the mapping, because different senders may use the same idempotency key.
    const idempotencyKey =
      request.idempotencyKey && JSON.stringify([request.path, mapping.match, request.idempotencyKey]);
    if (action === "wake") return this.wake({ text, mode, name, idempotencyKey }).then(() => ({ mode }));
    const hook = {
      ...mapping,
      message: text,
      name: name ?? request.path,
      deliver,
      idempotencyKey,
      sessionKey: undefined,
    };
    if (!isTemplate(sessionKey)) return this.runAgent(hook, sessionKey || undefined);
    return this.runAgent({ ...hook, sessionKey: renderField(sessionKey) });
  }

  #createId(route: string, idempotencyKey: string | undefined): string {
    return idempotencyKey ? deriveUuid([route, idempotencyKey]) : this.#dependencies.newId();
  }
}
