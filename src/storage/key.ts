/** Every stored key has the form `agent:<agentId>:<rest>`. */
export function parseAgentId(key: string): string {
  return key.slice("agent:".length, key.indexOf(":", "agent:".length));
}
