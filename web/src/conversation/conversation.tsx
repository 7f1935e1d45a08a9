import type { VNode } from "preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import type { WireSession } from "../../../src/gateway/protocols/openclaw/wire-types.ts";
import { getContentText } from "../../../src/transcript/message.ts";
import { gateway } from "../gateway-client.ts";
import { formatHref, navigateTo } from "../route.ts";
import { FirstRun } from "../sessions/first-run.tsx";
import { useStore } from "../store.ts";
import { Markdown } from "../ui/markdown.tsx";
import { EmptyState, ErrorState, LoadingState, LoadMoreButton } from "../ui/states.tsx";
import { Composer } from "./composer.tsx";
import { Collapsible, Rows } from "./rows.tsx";
import { getRunStore, loadDraft, type Run } from "./runs.ts";
import { type TimelineRow, useTimeline } from "./use-timeline.ts";

interface ConversationProps {
  sessionKey: string;
  session?: WireSession;
  anchor: { at?: string; in?: string };
}

function TypingIndicator(): VNode {
  return <span class="typing" role="img" aria-label="Working" />;
}

export function Conversation({ sessionKey: key, session, anchor }: ConversationProps): VNode {
  const { timeline, error, reload, loadOlder, loadNewer } = useTimeline(key, {
    around: anchor.at,
    sessionId: anchor.in,
  });
  const runs = useStore(getRunStore(key));
  useEffect(() => {
    void loadDraft(key);
    return gateway.on(({ event }) => event === "connected" && void loadDraft(key));
  }, [key]);
  const scrollContainerRef = useRef<HTMLDivElement>(null);
  useLayoutEffect(
    () => scrollContainerRef.current?.querySelector(".highlighted")?.scrollIntoView({ block: "center" }),
    [timeline === undefined],
  );
  const { rows = [], before, isLatest } = timeline ?? {};
  const scrollToLatest = (): void => {
    if (anchor.at) navigateTo({ view: "conversation", key });
    scrollContainerRef.current?.scrollTo({ top: 0 });
  };
  return (
    <>
      {session?.modelProvider === "offline" && <FirstRun isOpen={false} />}
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: A keyboard can scroll only what it can focus. */}
      <section ref={scrollContainerRef} class="scroll conversation" aria-label="Messages" tabIndex={0}>
        <div class="column">
          {before && (
            <LoadMoreButton label="Show earlier messages" page={before} onLoadMore={() => loadOlder(before)} />
          )}
          {!timeline && !error && <LoadingState />}
          {timeline && !before && rows.length + runs.length === 0 && (
            <EmptyState title="Nothing has been said yet">Write a message, or type / for the commands.</EmptyState>
          )}
          <Rows sessionKey={key} rows={rows} highlightedId={anchor.at} />
          {error && <ErrorState error={error} onRetry={reload} />}
          {timeline && !isLatest && (
            <p class="pager">
              <button type="button" onClick={loadNewer}>
                Show later messages
              </button>
              <a href={formatHref({ view: "conversation", key })}>Jump to the latest</a>
            </p>
          )}
          {isLatest && runs.map((run) => <UnstoredRun key={run.id} run={run} rows={rows} />)}
          {/* After a reload or reconnection, `runs` lacks an active run that has produced no output yet. */}
          {isLatest && session?.hasActiveRun && !runs.some(({ isRunning, finalState }) => isRunning || finalState) && (
            <article class="message assistant">
              <TypingIndicator />
            </article>
          )}
        </div>
      </section>
      <p class="visually-hidden" role="status">
        {runs.at(-1)?.finalState && runs.at(-1)?.text}
      </p>
      <Composer
        sessionKey={key}
        isBusy={
          runs.some(({ isRunning, submission, finalState }) => (isRunning || submission) && !finalState) ||
          Boolean(session?.hasActiveRun)
        }
        onSend={scrollToLatest}
      />
    </>
  );
}

/** A run's text includes what the model wrote before its tool calls, which the history already shows. */
function removeStoredText(
  runText = "",
  storedMessages: readonly Extract<TimelineRow, { kind: "message" }>["message"][],
): string {
  let remainingText = runText;
  for (const message of storedMessages) {
    const text =
      message.role === "assistant"
        ? getContentText(message.content.filter((block) => block.type === "text")).trim()
        : "";
    if (text && remainingText.trimStart().startsWith(text))
      remainingText = remainingText.trimStart().slice(text.length).trimStart();
  }
  return remainingText;
}

/** Renders the parts of a run that are not in `rows` yet. Commands and their replies are never in the history. */
function UnstoredRun({
  run: { id, submission, text, thinking, notices = [], isRunning, finalState },
  rows,
}: {
  run: Run;
  rows: TimelineRow[];
}): VNode {
  const storedMessages = rows.flatMap((row) => (row.kind === "message" && row.runId === id ? [row.message] : []));
  const hasStoredInput = storedMessages.length > 0;
  const hasStoredReply = storedMessages.some(
    (message) => message.role === "assistant" && message.stopReason !== "toolUse",
  );
  const replyText = removeStoredText(
    finalState?.state === "final" ? finalState.message?.content[0].text : text,
    storedMessages,
  );
  return (
    <>
      {submission && !hasStoredInput && (
        <article class="message user">
          <div class="bubble">
            <p class="plain">{submission.text}</p>
            {submission.attachments.map(({ content }) => (
              <img key={content} src={content} alt="Attached" />
            ))}
          </div>
          {!finalState && !isRunning && (
            <small>{submission.isAcknowledged ? "Waiting for its turn" : "Sending…"}</small>
          )}
        </article>
      )}
      {notices.map((notice) => (
        <p key={notice} class="notice">
          {notice}
        </p>
      ))}
      {!hasStoredReply && (replyText || isRunning) && (
        <article class="message assistant live" aria-busy={isRunning}>
          {thinking && <Collapsible title="Reasoning" text={thinking} />}
          {replyText ? (
            finalState && !hasStoredInput && !text ? (
              <pre>{replyText}</pre>
            ) : (
              <Markdown text={replyText} />
            )
          ) : (
            <TypingIndicator />
          )}
        </article>
      )}
      {!hasStoredReply && finalState?.state === "error" && (
        <p class="state failure" role="alert">
          {finalState.errorMessage}
        </p>
      )}
    </>
  );
}
