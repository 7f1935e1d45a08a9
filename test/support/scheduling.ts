export const [MINUTE_MS, HOUR_MS, DAY_MS] = [60_000, 3_600_000, 86_400_000];
export const hourlyJob = {
  name: "Tides",
  schedule: { kind: "every", everyMs: HOUR_MS },
  payload: { kind: "agentTurn", message: "Report." },
};
export const advanceTime = async (harness, ms) => {
  await harness.engine.waitUntilIdle();
  harness.clock.advance(ms);
  await harness.engine.waitUntilIdle();
};
export const listOutbox = async (harness) =>
  (await harness.engine.outbox.list()).map(
    ({ value }) => `${value.address.channel}:${value.address.chatId} ${value.text}`,
  );
export const listRunStatuses = async (harness, { id }) =>
  (await harness.engine.cron.listRuns(id)).map(({ status }) => status);
