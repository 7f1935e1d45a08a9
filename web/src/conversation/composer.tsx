import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { MAX_PAYLOAD_BYTES } from "../../../src/gateway/protocols/openclaw/protocol.ts";
import { gateway } from "../gateway-client.ts";
import { runAction } from "../ui/dialog.tsx";
import { Icon, IconButton } from "../ui/icon.tsx";
import { useQuery } from "../use-query.ts";
import { type Attachment, sendMessage } from "./runs.ts";

/** Unsent text by session key, retained across navigation. */
const drafts = new Map<string, string>();
const hasKeyboard = matchMedia("(pointer: fine)").matches;

export function Composer({
  sessionKey,
  isBusy,
  onSend,
}: {
  sessionKey: string;
  isBusy: boolean;
  onSend(): void;
}): VNode {
  const [text, setText] = useState(drafts.get(sessionKey) ?? "");
  const [attachments, setAttachments] = useState<Attachment[]>([]);
  const [selectedIndex, setSelectedIndex] = useState<number | undefined>(0);
  const textAreaRef = useRef<HTMLTextAreaElement>(null);
  const fileInputRef = useRef<HTMLInputElement>(null);
  useEffect(() => void (hasKeyboard && textAreaRef.current?.focus()), []);

  const { commands = [] } = useQuery("commands.list", {}).data ?? {};
  const suggestions =
    selectedIndex !== undefined && /^\/\w*$/.test(text)
      ? commands.filter(({ name }) => `/${name}`.startsWith(text.toLowerCase()))
      : [];
  const updateDraft = (nextText: string): void => {
    drafts.set(sessionKey, nextText);
    setText(nextText);
    setSelectedIndex(0);
  };
  const submitMessage = async (): Promise<void> => {
    if (!text.trim() && attachments.length === 0) return;
    // The gateway closes the connection on an oversized frame, so the message would be retried indefinitely.
    if (new Blob([JSON.stringify([text, attachments])]).size > MAX_PAYLOAD_BYTES - 10_000)
      throw new Error("A message can have 25 MB, with its images.");
    sendMessage(sessionKey, text, attachments);
    updateDraft("");
    setAttachments([]);
    onSend();
  };
  const abortRun = (): Promise<unknown> => runAction(() => gateway.call("chat.abort", { sessionKey }));
  const attachFiles = (files: FileList | null | undefined): Promise<unknown> =>
    runAction(async () => {
      const newAttachments = await Promise.all([...(files ?? [])].map(readAttachment));
      setAttachments((oldAttachments) => [...oldAttachments, ...newAttachments]);
    });
  const onKeyDown = (event: KeyboardEvent): void => {
    const command = suggestions[selectedIndex ?? 0];
    const isEnter = event.key === "Enter" && !event.shiftKey && !event.isComposing;
    const indexOffset = { ArrowDown: 1, ArrowUp: suggestions.length - 1 }[event.key];
    if (command && indexOffset !== undefined)
      setSelectedIndex(((selectedIndex ?? 0) + indexOffset) % suggestions.length);
    else if (command && (event.key === "Tab" || (isEnter && text !== `/${command.name}`)))
      updateDraft(`/${command.name} `);
    else if (command && event.key === "Escape") setSelectedIndex(undefined);
    else if (isBusy && event.key === "Escape") void abortRun();
    else if (isEnter && hasKeyboard) void runAction(submitMessage);
    else return;
    event.preventDefault();
  };

  return (
    <div class="composer">
      {suggestions.length > 0 && (
        <div id="commands" role="listbox" aria-label="Commands" tabIndex={0}>
          {suggestions.map(({ name, description, args }, index) => (
            <button
              key={name}
              ref={(option) => void (index === selectedIndex && option?.scrollIntoView({ block: "nearest" }))}
              id={`command-${index}`}
              type="button"
              role="option"
              tabIndex={-1}
              aria-selected={index === selectedIndex}
              onClick={() => {
                updateDraft(`/${name} `);
                textAreaRef.current?.focus();
              }}
            >
              <code>
                /{name} {args?.[0]?.description}
              </code>
              <span class="muted">{description}</span>
            </button>
          ))}
        </div>
      )}
      {attachments.map((attachment, index) => (
        <span key={attachment} class="attachment">
          <img src={attachment.content} alt={`Attachment ${index + 1}`} />
          <IconButton
            name="close"
            label={`Remove attachment ${index + 1}`}
            onClick={() => setAttachments(attachments.toSpliced(index, 1))}
          />
        </span>
      ))}
      <div class="box">
        <input
          ref={fileInputRef}
          type="file"
          accept="image/*"
          multiple
          hidden
          onChange={({ currentTarget }) =>
            attachFiles(currentTarget.files).then(() => Object.assign(currentTarget, { value: "" }))
          }
        />
        <IconButton name="image" label="Attach an image" onClick={() => fileInputRef.current?.click()} />
        <textarea
          ref={textAreaRef}
          rows={1}
          value={text}
          aria-label="Message"
          placeholder="Message, or / for commands"
          aria-autocomplete="list"
          aria-controls={suggestions.length > 0 ? "commands" : undefined}
          aria-activedescendant={suggestions.length > 0 ? `command-${selectedIndex}` : undefined}
          onInput={(event) => updateDraft(event.currentTarget.value)}
          onKeyDown={onKeyDown}
          onPaste={({ clipboardData }) => clipboardData?.files.length && attachFiles(clipboardData.files)}
        />
        {isBusy && <IconButton name="stop" label="Stop" onClick={abortRun} />}
        <button type="button" class="primary square" aria-label="Send" onClick={() => runAction(submitMessage)}>
          <Icon name="send" />
        </button>
      </div>
    </div>
  );
}

function readAttachment(file: File): Promise<Attachment> {
  return new Promise((resolve, reject) => {
    if (!file.type.startsWith("image/")) throw new Error(`${file.name} is not an image.`);
    const reader = new FileReader();
    reader.onload = () => resolve({ mimeType: file.type, content: String(reader.result) });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}
