import { getFields } from "../lenient-fields.ts";
import type { Fields } from "../source.ts";

/**
 * Makes OpenClaw's effective reset policy explicit. By default, 2026.5 resets daily and 2026.9 never. In 2026.9 a
 * `resetByType` policy is daily even if the base policy is off, and `session.idleMinutes` is ignored.
 */
export function translateResets(session: Fields, isOffByDefault: boolean): Fields {
  const { reset, resetByType, resetByChannel, idleMinutes, ...otherSettings } = session;
  const legacyIdleMinutes = isOffByDefault ? undefined : idleMinutes;
  const defaultMode = isOffByDefault ? "none" : legacyIdleMinutes !== undefined && !resetByType ? "idle" : "daily";
  const basePolicy: Fields = { mode: reset ? "daily" : defaultMode, ...getFields(reset) };
  const translatePolicies = (policies: unknown, defaults: Fields): Fields =>
    Object.fromEntries(
      Object.entries(getFields(policies)).map(([name, policy]) => [
        name,
        translatePolicy({ ...defaults, ...getFields(policy) }),
      ]),
    );
  const translatePolicy = (policy: Fields): Fields => {
    // In OpenClaw, idle mode without `idleMinutes` never expires.
    const minutes = policy.idleMinutes ?? legacyIdleMinutes ?? (policy.mode === "idle" ? 0 : undefined);
    return { ...policy, mode: policy.mode === "none" ? "off" : policy.mode, idleMinutes: minutes };
  };
  const typeDefaults = basePolicy.mode === "none" ? { ...basePolicy, mode: "daily" } : basePolicy;
  return {
    ...otherSettings,
    reset: translatePolicy(basePolicy),
    ...(resetByType !== undefined && { resetByType: translatePolicies(resetByType, typeDefaults) }),
    ...(resetByChannel !== undefined && { resetByChannel: translatePolicies(resetByChannel, { mode: "daily" }) }),
  };
}
