import { expect, test } from "vitest";
import { createHarness, MAIN_KEY, SESSIONS_DIRECTORY } from "../../../test/support/harness.ts";
import { toJsonl } from "../../../test/support/jsonl.ts";

test("a parent entry stored after its child is not counted in the child's branch", async () => {
  const createUserEntry = (id, parentId) => ({ type: "message", id, parentId, message: { role: "user", content: id } });
  const lines = [
    { type: "session", version: 3, id: "s" },
    createUserEntry("child", "late"),
    createUserEntry("a", null),
    createUserEntry("late", "a"),
  ];
  const files = {
    [`${SESSIONS_DIRECTORY}/s.jsonl`]: toJsonl(lines),
    [`${SESSIONS_DIRECTORY}/sessions.json`]: JSON.stringify({ [MAIN_KEY]: { sessionId: "s", updatedAt: 1 } }),
  };
  const harness = await createHarness({ files });
  expect(await harness.engine.branches.list(MAIN_KEY)).toMatchObject([
    { leafEntryId: "late", messageCount: 2 },
    { leafEntryId: "child", messageCount: 1 },
  ]);
});
