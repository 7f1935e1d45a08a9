import { z } from "zod";
import { describeIssues } from "../config/values.ts";
import type { ToolSpec } from "../models/model.ts";
import { InvalidArgumentsError } from "../models/tool-loop.ts";
import { createInputError } from "../platform/error.ts";
import type { ClassifiedInput } from "../sessions/input-policy.ts";
import type { SearchIndex, SearchScope } from "../storage/search.ts";
import type { Directory } from "../storage/storage.ts";
import type { Audience } from "../transcript/entry.ts";
import type { Content } from "../transcript/message.ts";

export interface ToolContext {
  sessionKey: string;
  audience: Audience;
  /** The audience's workspace directory. */
  directory: Directory;
  /** The maximum length of a result, derived from the model's window. */
  maxChars: number;
  /** The date in the user's time zone, as `YYYY-MM-DD`. */
  today: string;
  timeZone: string | undefined;
  searchIndex: SearchIndex;
  scope: SearchScope;
  /** Excluded from search, since the running turn would be the best match for its own queries. */
  turnEntryIds: ReadonlySet<string>;
  /** A sender in this turn may not store persistent instructions, such as a non-owner in a group. */
  hasUnprivilegedSender: boolean;
  /** The input that started the turn. Undefined in a memory flush. */
  input?: Pick<ClassifiedInput, "sender" | "address" | "policy">;
  pin(text: string): Promise<void>;
  /** Runs a sub-agent, and returns its report. */
  spawn(task: string): Promise<string>;
  signal: AbortSignal;
}

/** `anonymous` is a webhook, or a caller with no identity. */
export type NonOwnerAudienceKind = "people" | "groups" | "anonymous";

export interface Tool extends ToolSpec {
  /** The directory access that the tool needs, which `workspaceAccess` must allow. */
  access?: "read" | "write";
  /** Offered only in the owner's sessions, and only while their `elevatedLevel` is `on` or `full`. */
  elevated?: boolean;
  /** The audiences besides the owner that are offered the tool. Defaults to all. */
  openTo?: readonly NonOwnerAudienceKind[];
  /** The MCP server that provides the tool. MCP tools are listed last and dropped beyond `MAX_TOOLS`. */
  server?: string;
  /** A call that a crash interrupted is retried, and resumes the work of the first attempt. */
  isSafeToRepeat?: boolean;
  /** A thrown error is sent to the model as the call's result. */
  run(args: unknown, context: ToolContext): Promise<Content>;
}

/** Rejects a restricted tool when a webhook, or a user admitted by `dmScope`, sent input to the owner's session. */
export function assertCanCall({ elevated, openTo }: Pick<Tool, "elevated" | "openTo">, context: ToolContext): void {
  const { audience, hasUnprivilegedSender, input } = context;
  if (audience !== "owner" || !hasUnprivilegedSender) return;
  const senderKind = input?.sender.id && !input.sender.isOwner ? "people" : "anonymous";
  if (elevated || (openTo && !openTo.includes(senderKind)))
    throw createInputError("Not run: this tool is the owner's, and someone else has spoken in this turn.");
}

interface ToolDefinition<Schema extends z.ZodType> extends Omit<Tool, "parameters" | "run"> {
  args: Schema;
  run(args: z.infer<Schema>, context: ToolContext): Promise<Content>;
}

/** Uses `args` both as the JSON Schema for the model and to validate its arguments. */
export function defineTool<Schema extends z.ZodType>({ args, run, ...tool }: ToolDefinition<Schema>): Tool {
  const { $schema: _, ...parameters } = z.toJSONSchema(args, { io: "input" });
  return {
    ...tool,
    parameters,
    async run(rawArgs, context) {
      const parseResult = args.safeParse(rawArgs);
      if (!parseResult.success) throw new InvalidArgumentsError(describeIssues(parseResult.error.issues));
      return run(parseResult.data, context);
    },
  };
}
