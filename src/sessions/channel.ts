import type { Log } from "../platform/log.ts";
import type { Address } from "../storage/input.ts";
import type { OutboundMessage } from "../storage/records.ts";
import type { Origin } from "./route.ts";

/** An adapter for a messaging service. Tidemark handles the ordering, retries and progress of outgoing messages. */
export interface Channel {
  /** The channel's name in session keys, `session.owners` and bindings. */
  id: string;
  /** Restricts the adapter to the messages of this account. Default: all accounts. */
  accountId?: string;
  /** Receives messages until `host.signal` aborts, then resolves. After a rejection it is called again with a delay. */
  listen?(host: ChannelHost): Promise<void>;
  /** Resolves once the service has accepted `message`. A thrown error is logged, and may have `SendErrorFields`. */
  send(message: OutgoingMessage, signal: AbortSignal): Promise<void>;
  /** Splits `text` into parts that are sent in order. Must be deterministic. */
  split?(text: string): string[];
  /** Called every few seconds while a turn runs. */
  typing?(address: Address, signal: AbortSignal): Promise<void>;
  drafts?: {
    /** Shows a partial reply in the message `draftId`, or in a new message. Returns the id of that message. */
    show(address: Address, text: string, draftId: string | undefined, signal: AbortSignal): Promise<string>;
    remove(address: Address, draftId: string, signal: AbortSignal): Promise<void>;
  };
}

export interface ChannelHost {
  /** Resolves once `message` is durable. Acknowledge it to the service only then. Duplicates are ignored. */
  receive(message: InboundMessage): Promise<void>;
  log: Log;
  signal: AbortSignal;
}

export interface InboundMessage extends Omit<Origin, "channel"> {
  senderName?: string;
  /** Unique within its chat. */
  messageId: string;
  text: string;
  /** Images, in base64. */
  attachments?: { mimeType: string; content: string }[];
}

/** A message or one part of it. After a crash the last one may be resent with the same `id` and `part`. */
interface OutgoingMessage extends OutboundMessage {
  id: string;
  sessionKey: string;
  /** Zero-based index. */
  part: number;
  /** The id of the draft that this message replaces. */
  draft?: string;
}

/** If neither field is set, a failed call is retried with increasing backoff. */
export interface SendErrorFields {
  /** Nothing is sent to the chat for this long. */
  retryAfterMs?: number;
  /** The service will never accept this message, so it is not retried. */
  isPermanent?: boolean;
}

export function toAddress({ channel, accountId, chatType, chatId, threadId }: Address): Address {
  return { channel, accountId, chatType, chatId, threadId };
}
