import type { VNode } from "preact";
import type { ResultOf } from "../../../src/gateway/methods/table.ts";
import type { WireSession } from "../../../src/gateway/protocols/openclaw/wire-types.ts";
import { getSessionTitle } from "../format.ts";
import { gateway } from "../gateway-client.ts";
import { navigateTo } from "../route.ts";
import { Store } from "../store.ts";
import { promptAndSave, runAction, showDialog } from "../ui/dialog.tsx";
import { Menu } from "../ui/menu.tsx";

const ACTIONS: Record<string, (session: WireSession) => Promise<void>> = {
  async Rename({ key, label }) {
    await promptAndSave(
      { title: "Rename the session", field: { label: "Name", value: label }, submitLabel: "Rename" },
      (name) => gateway.call("sessions.patch", { key, label: name || null }),
    );
  },
  async Fork({ key: sessionKey }) {
    navigateTo({ view: "conversation", key: (await gateway.call("sessions.fork", { sessionKey })).sessionKey });
  },
  async Export(session) {
    const pages: string[] = [];
    let page: ResultOf<"sessions.export"> | undefined;
    do {
      page = await gateway.call("sessions.export", { key: session.key, cursor: page?.nextCursor });
      pages.push(page.jsonl);
    } while (page.nextCursor);
    const href = URL.createObjectURL(new Blob(pages, { type: "application/jsonl" }));
    Object.assign(document.createElement("a"), { href, download: `${getSessionTitle(session)}.jsonl` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  },
  async Reset(session) {
    const text = "The model starts afresh. The conversation so far is archived and can still be searched. Pins stay.";
    if ((await showDialog({ title: `Reset ${getSessionTitle(session)}?`, text, submitLabel: "Reset" })) === undefined)
      return;
    await gateway.call("sessions.reset", { key: session.key });
  },
  async Delete(session) {
    const text =
      "It leaves the list and the search, and its pins are removed. Its transcript is set aside until a cleanup.";
    if (
      (await showDialog({
        title: `Delete ${getSessionTitle(session)}?`,
        text,
        submitLabel: "Delete",
        isDangerous: true,
      })) === undefined
    )
      return;
    await gateway.call("sessions.delete", { key: session.key });
    navigateTo({ view: "sessions" });
  },
};

export function SessionMenu({ session }: { session: WireSession }): VNode {
  return (
    <Menu icon="more" label={`Actions for ${getSessionTitle(session)}`}>
      {(closeMenu) =>
        Object.entries(ACTIONS).map(([name, action]) => (
          <button
            key={name}
            type="button"
            class={name === "Delete" ? "quiet dangerous" : "quiet"}
            onClick={() => {
              closeMenu();
              void runAction(() => action(session));
            }}
          >
            {name}
          </button>
        ))
      }
    </Menu>
  );
}

export async function createSession(): Promise<void> {
  const { agents, defaultId } = await gateway.call("agents.list", {});
  const selection = new Store(defaultId);
  const choice = agents.length > 1 ? { label: "Agent", options: agents.map(({ id }) => id), selection } : undefined;
  await promptAndSave(
    { title: "New session", field: { label: "Name" }, select: choice, submitLabel: "Create" },
    async (label) => {
      const { key } = await gateway.call("sessions.create", { agentId: selection.value, label: label || undefined });
      navigateTo({ view: "conversation", key });
    },
  );
}
