import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { gateway } from "../gateway-client.ts";
import { promptAndSave, runAction } from "../ui/dialog.tsx";
import { IconButton } from "../ui/icon.tsx";
import { Markdown } from "../ui/markdown.tsx";
import { Card, EmptyState, QueryResult } from "../ui/states.tsx";
import { createSessionChangeFilter, useQuery } from "../use-query.ts";

export function Pins({ sessionKey: key }: { sessionKey: string }): VNode {
  const query = useQuery(
    "sessions.pins",
    { key },
    ({ event, payload }) => (event === "sessions.changed" || event === "chat") && payload.sessionKey === key,
  );
  const editPin = (oldText?: string): Promise<unknown> =>
    promptAndSave(
      {
        title: oldText ? "Change the pin" : "Add a pin",
        field: { label: "Text", value: oldText, isMultiline: true },
        submitLabel: "Save",
      },
      async (newText) => newText && gateway.call("sessions.pins", { key, add: newText, remove: oldText }),
    );
  return (
    <Card title="Pins" aside={<IconButton name="plus" label="Add a pin" onClick={() => editPin()} />}>
      <QueryResult query={query}>
        {({ pins }) =>
          pins.length === 0 ? (
            <EmptyState title="Nothing is pinned">
              A pin stays in the model's view through every compaction and reset.
            </EmptyState>
          ) : (
            <ul class="pins">
              {pins.map(({ text, byModel }, index) => (
                <li key={text}>
                  <span class="plain">
                    {text} {byModel && <span class="tag">by the model</span>}
                  </span>
                  <IconButton name="edit" label={`Change pin ${index + 1}`} onClick={() => editPin(text)} />
                  <IconButton
                    name="close"
                    label={`Remove pin ${index + 1}`}
                    onClick={() => runAction(() => gateway.call("sessions.pins", { key, remove: text }))}
                  />
                </li>
              ))}
            </ul>
          )
        }
      </QueryResult>
    </Card>
  );
}

export function Notes({
  sessionKey: key,
  initialPath,
  flushResult,
}: {
  sessionKey: string;
  initialPath?: string;
  flushResult?: string;
}): VNode {
  const [path, setPath] = useState(initialPath);
  const query = useQuery("sessions.notes", { key, path }, createSessionChangeFilter(key));
  const { paths = [] } = query.data ?? {};
  const fileSelect = paths.length > 0 && (
    <select aria-label="File" value={path ?? paths[0]} onChange={(event) => setPath(event.currentTarget.value)}>
      {paths.map((name) => (
        <option key={name}>{name}</option>
      ))}
    </select>
  );
  return (
    <Card title="Memory notes" aside={fileSelect}>
      <QueryResult query={query}>
        {({ text }) =>
          text ? (
            <Markdown text={text} />
          ) : (
            <EmptyState title="No notes yet">The model writes them before a compaction or a reset.</EmptyState>
          )
        }
      </QueryResult>
      {flushResult && <small>Last memory flush: {flushResult}</small>}
    </Card>
  );
}
