import type { ComponentChildren, VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import { takeStart, toExcerpt } from "../../../src/platform/text.ts";
import { formatCount, formatTime } from "../format.ts";
import { formatHref } from "../route.ts";
import { Markdown } from "../ui/markdown.tsx";
import { useQuery } from "../use-query.ts";
import type { TimelineItem, TimelineRow } from "./use-timeline.ts";

type MessageItem = Extract<TimelineItem, { kind: "message" }>;

const VISIBILITY_LABELS = {
  whole: undefined,
  part: "The model sees this shortened",
  none: "The model no longer sees this",
};
/** Characters beyond this count are rendered only on request. */
const INITIAL_TEXT_LENGTH = 20_000;

export function Rows({
  sessionKey,
  rows,
  highlightedId,
}: {
  sessionKey: string;
  rows: TimelineRow[];
  highlightedId?: string;
}): VNode {
  return useMemo(
    () => (
      <>
        {rows.map((row) => (
          <RowView key={row.id} sessionKey={sessionKey} row={row} isHighlighted={row.id === highlightedId} />
        ))}
      </>
    ),
    [rows],
  );
}

function RowView({
  sessionKey,
  row,
  isHighlighted,
}: {
  sessionKey: string;
  row: TimelineRow;
  isHighlighted: boolean;
}): VNode {
  // Entries are immutable apart from `seen`, so memoizing the element avoids re-rendering a long history.
  return useMemo(
    () => (
      <div class={`row${isHighlighted ? " highlighted" : ""}`}>
        {row.kind === "message" ? (
          <Message sessionKey={sessionKey} item={row} isHighlighted={isHighlighted} />
        ) : (
          <p class={`marker ${row.kind}`}>{renderMarker(sessionKey, row)}</p>
        )}
      </div>
    ),
    ["seen" in row && row.seen],
  );
}

function renderMarker(key: string, row: Exclude<TimelineRow, MessageItem>): ComponentChildren {
  if (row.kind === "reset") return <span>Reset: a new session began here</span>;
  if (row.kind === "silent") return <span>The model chose to stay silent</span>;
  if (row.kind === "branch") return <span title={row.summary}>Branched here. {toExcerpt(row.summary, 120)}</span>;
  const tokenLabel = `${formatCount(row.tokensBefore)}${row.tokensAfter ? ` → ${formatCount(row.tokensAfter)}` : ""} tokens`;
  return row.sessionId ? (
    <span>Compacted: {tokenLabel}</span>
  ) : (
    <a href={formatHref({ view: "context", key })}>Compacted: {tokenLabel}</a>
  );
}

function Message({
  sessionKey,
  item,
  isHighlighted,
}: {
  sessionKey: string;
  item: MessageItem;
  isHighlighted: boolean;
}): VNode {
  const { message, sender, seen, cursor, sessionId } = item;
  const { role, content } = message;
  const blocks = content.map((block, index) => {
    if (block.type === "image") return <Image imageRef={{ key: sessionKey, cursor, sessionId, block: index }} />;
    if (block.type === "thinking") return block.thinking && <Collapsible title="Reasoning" text={block.thinking} />;
    if (block.type === "toolCall")
      return <Collapsible title={`Calls ${block.name}`} text={JSON.stringify(block.arguments, null, 2) ?? ""} />;
    if (block.type !== "text") return null;
    if (role !== "toolResult")
      return (
        <TruncatedText
          text={block.text}
          renderText={(text) => (role === "user" ? <p class="plain">{text}</p> : <Markdown text={text} />)}
        />
      );
    return (
      <Collapsible
        title={`${message.toolName} ${message.isError ? "failed" : "returned"}`}
        text={block.text}
        isOpen={isHighlighted}
      />
    );
  });
  const senderName = sender?.system ?? sender?.name ?? sender?.id;
  const isToolStep = role === "toolResult" || (role === "assistant" && message.stopReason === "toolUse");
  const errorMessage = role === "assistant" && message.stopReason === "error" && message.errorMessage;
  const footerLabels = [
    senderName,
    !isToolStep && formatTime(message.timestamp),
    role === "assistant" && message.stopReason === "aborted" && "stopped",
    !errorMessage && (!isToolStep || seen === "part") && VISIBILITY_LABELS[seen],
  ];
  return (
    <article class={`message ${role} seen-${errorMessage ? "whole" : seen}${isToolStep ? " step" : ""}`}>
      {role === "user" ? <div class="bubble">{blocks}</div> : blocks}
      {errorMessage && <p class="state failure">{errorMessage}</p>}
      {footerLabels.some(Boolean) && (
        <small>
          <bdi>{footerLabels.filter(Boolean).join(" · ")}</bdi>
        </small>
      )}
    </article>
  );
}

export function Collapsible({ title, text, isOpen = false }: { title: string; text: string; isOpen?: boolean }): VNode {
  const [isExpanded, setExpanded] = useState(isOpen);
  return (
    <details class="collapsible" open={isExpanded} onToggle={(event) => setExpanded(event.currentTarget.open)}>
      <summary>
        {title} <span class="muted">{isExpanded ? "" : toExcerpt(text, 100)}</span>
      </summary>
      {isExpanded && <TruncatedText text={text} renderText={(visibleText) => <pre>{visibleText}</pre>} />}
    </details>
  );
}

function TruncatedText({ text, renderText }: { text: string; renderText(text: string): VNode }): VNode {
  const [maxLength, setMaxLength] = useState(INITIAL_TEXT_LENGTH);
  return (
    <>
      {renderText(takeStart(text, maxLength))}
      {text.length > maxLength && (
        <button type="button" onClick={() => setMaxLength(maxLength * 10)}>
          Show more of its {formatCount(text.length)} characters
        </button>
      )}
    </>
  );
}

function Image({ imageRef }: { imageRef: { key: string; cursor: string; sessionId?: string; block: number } }): VNode {
  const { data, error } = useQuery("sessions.image", imageRef);
  if (!data) return <span class="placeholder">{error ?? "Image"}</span>;
  return <img src={`data:${data.mimeType};base64,${data.data}`} alt="Attached" />;
}
