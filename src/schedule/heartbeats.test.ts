import { describe, expect, test, vi } from "vitest";
import { createHarness, getPromptText, hangForever, MAIN_KEY } from "../../test/support/harness.ts";
import { advanceTime, HOUR_MS, listOutbox } from "../../test/support/scheduling.ts";

describe("heartbeats", () => {
  const createConfig = (heartbeat) => ({
    agents: { defaults: { heartbeat: { every: "1h", ...heartbeat } } },
    session: { owners: ["telegram:1"] },
  });
  const advanceHours = async (harness, count) => {
    for (let index = 0; index < count; index++) await advanceTime(harness, HOUR_MS);
  };

  test("are off until they are configured, and skipped for an empty checklist", async () => {
    for (const options of [
      {},
      { config: createConfig(), files: { "workspace/HEARTBEAT.md": "# Checks\r\n\r\n- [ ]\r\n" } },
    ]) {
      const harness = await createHarness(options);
      await advanceHours(harness, 3);
      expect(harness.model.requests).toEqual([]);
    }
  });

  test("with nothing to report neither read nor modify the main session, and respect activeHours", async () => {
    const harness = await createHarness({
      config: createConfig({ activeHours: { start: "22:00", end: "2:00" } }),
      script: () => "**HEARTBEAT_OK** All quiet.",
    });
    await harness.sendAndWait("My secret.");
    const stateBefore = [await harness.readLines(), await harness.getRow()];
    await advanceHours(harness, 24);
    expect(harness.model.requests.slice(1).map((request) => getPromptText(request).includes("My secret"))).toEqual(
      Array(4).fill(false),
    );
    expect([await harness.readLines(), await harness.getRow(), await listOutbox(harness)]).toEqual([
      ...stateBefore,
      [],
    ]);
  });

  test("deliver a report to the owner, and process pending events in the main session", async () => {
    const harness = await createHarness({
      config: createConfig(),
      files: { "workspace/HEARTBEAT.md": "- Check the mooring" },
      script: () => "It drags.",
    });
    await harness.receiveAndWait({ text: "My secret." });
    await advanceHours(harness, 2);
    expect(getPromptText(harness.getLastRequest())).toMatch(/^(?!.*My secret).*Check the mooring/s);
    await harness.engine.hooks.wake({ text: "Gale warning", mode: "next-heartbeat" });
    await advanceHours(harness, 1);
    expect(getPromptText(harness.getLastRequest())).toMatch(/My secret.*came from outside.*Gale warning/s);
    expect(await listOutbox(harness)).toEqual(Array(3).fill("telegram:1 It drags."));
  });

  test.each([
    [{ session: "Boat" }, true],
    [{ session: "Boat", isolatedSession: true }, false],
    [{ isolatedSession: false }, false],
  ])("with %j see the named conversation: %s", async (settings, isVisible) => {
    const harness = await createHarness({ config: createConfig(settings), script: () => "HEARTBEAT_OK" });
    await harness.sendAndWait("About the boat.", "Boat");
    await harness.sendAndWait("About me.");
    await advanceHours(harness, 1);
    const promptText = getPromptText(harness.getLastRequest());
    expect(promptText).toContain("regular check");
    expect([promptText.includes("the boat"), promptText.includes("About me")]).toEqual([
      isVisible,
      settings.isolatedSession === false,
    ]);
  });

  test("do not expose the owner's checklist to a group session", async () => {
    const harness = await createHarness({ config: createConfig({ session: "telegram:group:-5" }) });
    await advanceHours(harness, 1);
    expect([harness.model.requests, harness.logs]).toEqual([
      [],
      [expect.stringContaining("heartbeat.session must be")],
    ]);
  });

  test("time out after timeoutSeconds", async () => {
    const harness = await createHarness({ config: createConfig({ timeoutSeconds: 45 }), script: hangForever });
    await harness.engine.waitUntilIdle();
    harness.clock.advance(HOUR_MS);
    await vi.waitFor(() => expect(harness.model.requests).toHaveLength(1));
    harness.clock.advance(45_000);
    await harness.engine.waitUntilIdle();
    expect((await harness.readLines(`${MAIN_KEY}:heartbeat`)).at(-1).message.errorMessage).toContain("after 45 s");
  });

  test("back off after failures", async () => {
    const harness = await createHarness({
      config: createConfig(),
      script: () => ({ error: "credit balance is too low", status: 400 }),
    });
    await advanceHours(harness, 40);
    expect(harness.model.requests).toHaveLength(5);
  });
});
