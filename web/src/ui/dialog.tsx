import type { VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { describeError } from "../../../src/platform/error.ts";
import { Store, useStore } from "../store.ts";
import { IconButton } from "./icon.tsx";

interface DialogOptions {
  title: string;
  text?: string;
  /** Adds a text input. */
  field?: { label: string; value?: string; isMultiline?: boolean };
  /** Adds a drop-down list. */
  select?: { label: string; options: string[]; selection: Store<string> };
  submitLabel: string;
  isDangerous?: boolean;
  /** The error from the previous submission. */
  errorMessage?: string;
}

const dialogStore = new Store<(DialogOptions & { resolve(text: string | undefined): void }) | undefined>(undefined);
const errorStore = new Store<string | undefined>(undefined);

/** Resolves with the text of `field` ("" if there is no field), or with undefined if the user cancels. */
export function showDialog(options: DialogOptions): Promise<string | undefined> {
  return new Promise((resolve) => dialogStore.set({ ...options, resolve }));
}

/** Prompts for text and passes it to `saveText`. On failure, reopens the dialog with that text and the error. */
export async function promptAndSave(
  options: DialogOptions & Required<Pick<DialogOptions, "field">>,
  saveText: (text: string) => Promise<unknown>,
): Promise<void> {
  const value = await showDialog(options);
  if (value === undefined) return;
  await saveText(value).catch((error: unknown) =>
    promptAndSave({ ...options, field: { ...options.field, value }, errorMessage: describeError(error) }, saveText),
  );
}

/** Runs a user action, and shows its error in a toast if it rejects. */
export function runAction(action: () => Promise<unknown>): Promise<unknown> {
  errorStore.set(undefined);
  return action().catch((error: unknown) => errorStore.set(describeError(error)));
}

export function Dialogs(): VNode {
  const options = useStore(dialogStore);
  const error = useStore(errorStore);
  const dialogRef = useRef<HTMLDialogElement>(null);
  const getInputElement = (): HTMLInputElement | null | undefined => dialogRef.current?.querySelector("#dialog-input");
  useLayoutEffect(() => {
    dialogRef.current?.showModal();
    getInputElement()?.select();
  }, [options]);
  const onClose = (): void => {
    options?.resolve(dialogRef.current?.returnValue ? (getInputElement()?.value.trim() ?? "") : undefined);
    dialogStore.set(undefined);
  };
  return (
    <>
      {options && (
        <dialog ref={dialogRef} aria-labelledby="dialog-title" onClose={onClose}>
          <form method="dialog">
            <h2 id="dialog-title">{options.title}</h2>
            {options.text && <p>{options.text}</p>}
            {options.errorMessage && (
              <p class="state failure" role="alert">
                {options.errorMessage}
              </p>
            )}
            {options.field && (
              <label for="dialog-input">
                {options.field.label}
                {options.field.isMultiline ? (
                  <textarea id="dialog-input" rows={4} defaultValue={options.field.value} />
                ) : (
                  <input id="dialog-input" defaultValue={options.field.value} autocomplete="off" />
                )}
              </label>
            )}
            {options.select && (
              <label>
                {options.select.label}
                <select
                  value={options.select.selection.value}
                  onChange={(event) => options.select?.selection.set(event.currentTarget.value)}
                >
                  {options.select.options.map((option) => (
                    <option key={option}>{option}</option>
                  ))}
                </select>
              </label>
            )}
            <footer>
              <button type="button" onClick={() => dialogRef.current?.close()}>
                Cancel
              </button>
              <button type="submit" value="yes" class={options.isDangerous ? "danger" : "primary"}>
                {options.submitLabel}
              </button>
            </footer>
          </form>
        </dialog>
      )}
      {error && (
        <div class="toast" role="alert">
          {error}
          <IconButton name="close" label="Dismiss" onClick={() => errorStore.set(undefined)} />
        </div>
      )}
    </>
  );
}
