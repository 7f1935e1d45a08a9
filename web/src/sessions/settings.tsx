import type { VNode } from "preact";
import {
  QUEUE_MODES,
  REASONING_LEVELS,
  SEND_POLICIES,
  THINKING_LEVELS,
  VERBOSE_LEVELS,
} from "../../../src/config/choices.ts";
import type { WireSession } from "../../../src/gateway/protocols/openclaw/wire-types.ts";
import { gateway } from "../gateway-client.ts";
import { runAction } from "../ui/dialog.tsx";
import { useQuery } from "../use-query.ts";

const SETTING_FIELDS = [
  ["thinkingLevel", "Thinking", THINKING_LEVELS],
  ["reasoningLevel", "Show reasoning", REASONING_LEVELS],
  ["verboseLevel", "Verbose", VERBOSE_LEVELS],
  ["queueMode", "While busy", QUEUE_MODES],
  ["elevatedLevel", "Elevated tools", ["off", "on"]],
  ["sendPolicy", "Send replies", SEND_POLICIES],
] as const;

export function Settings({ sessionKey: key, session }: { sessionKey: string; session?: WireSession }): VNode {
  const { data } = useQuery("models.list", { agentId: session?.agentId });
  const selectedModel = session?.modelOverride && `${session.modelProvider}/${session.model}`;
  const models = data?.models.map(({ provider, id }) => `${provider}/${id}`) ?? [];
  const renderSelect = (field: string, label: string, options: readonly string[], value = ""): VNode => (
    <label key={field} class="setting">
      {label}
      <select
        value={value}
        onChange={({ currentTarget }) =>
          runAction(() => gateway.call("sessions.patch", { key, [field]: currentTarget.value || null }))
        }
      >
        {[...new Set(["", ...options, value])].map((option) => (
          <option key={option} value={option}>
            {option || "default"}
          </option>
        ))}
      </select>
    </label>
  );
  return (
    <>
      {renderSelect("model", "Model", models, selectedModel)}
      {SETTING_FIELDS.map(([field, label, options]) => renderSelect(field, label, options, session?.[field]))}
    </>
  );
}
