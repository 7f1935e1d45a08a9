import { getFields, toStrings } from "../lenient-fields.ts";
import type { Fields } from "../source.ts";

/** Returns the id in an OpenClaw address such as `telegram:123`, `tg:123` or `slack:channel:C01`. */
export function parseAddressId(address: string, channel: string): string {
  const unprefixedAddress = address.toLowerCase().startsWith(`${channel}:`)
    ? address.slice(channel.length + 1)
    : address;
  return unprefixedAddress.replace(/^(tg|user|group|channel|room):/i, "").trim();
}

/** Sets the allowed senders, the owners and the scope of direct messages. */
export function translateSenders(settings: Fields, pairedSenders: Map<string, string[]>, toDo: string[]): void {
  const channels = getFields(settings, "channels");
  const allowedSenders = [...new Set([...Object.keys(channels), ...pairedSenders.keys()])].flatMap((channel) => {
    const channelSettings = getFields(channels, channel);
    const addresses = [...toStrings(channelSettings.allowFrom), ...(pairedSenders.get(channel) ?? [])];
    const ids =
      channelSettings.dmPolicy === "disabled" ? [] : [...new Set(addresses.map((id) => parseAddressId(id, channel)))];
    if (addresses.length > 0) channelSettings.allowFrom = ids;
    return ids.map((id) => ({ channel, id }));
  });
  const explicitOwners = toStrings(getFields(settings, "commands").ownerAllowFrom).flatMap((owner) => {
    const channel = /^([\w-]+):/.exec(owner)?.[1]?.toLowerCase().replace(/^tg$/, "telegram");
    return channel
      ? [{ channel, id: parseAddressId(owner, channel) }]
      : allowedSenders.filter(({ id }) => id === owner);
  });
  // Without `ownerAllowFrom`, OpenClaw treats every allowed sender as an owner. Tidemark's owners share a history, so
  // an owner is inferred only if there is exactly one sender.
  const isSoleSenderOwner =
    allowedSenders.length === 1 && toStrings(getFields(settings, "commands").ownerAllowFrom).length === 0;
  const owners = (isSoleSenderOwner ? allowedSenders : explicitOwners)
    .filter(({ id }) => id !== "*")
    .map(({ channel, id }) => `${channel}:${id}`);

  const session = getFields(settings, "session");
  if (owners.length > 0) session.owners = owners;
  if (owners.length > 0)
    toDo.push(`Check session.owners, who share the main session and workspace: ${owners.join(", ")}.`);
  else
    toDo.push(
      'Put your own chat ids into session.owners, such as "telegram:123", to reach the main session from there.',
    );
  if (session.dmScope === "main") delete session.dmScope;
  if (!session.dmScope && allowedSenders.length > owners.length)
    toDo.push("Tell the other senders that they start afresh. The session that they shared stays with the owner.");
}
