import { afterEach, expect, test, vi } from "vitest";
import { parseConfig } from "../../config/config.ts";
import { getExpiryReason, getSessionTimes, resolveResetPolicy } from "./expiry.ts";

afterEach(() => vi.unstubAllEnvs());

const MINUTE_MS = 60_000;
const GROUP_KEY = "agent:main:slack:group:1";

test.each([
  [{}, "agent:main:main", { dailyHour: 4 }],
  [{ reset: { mode: "none" } }, "agent:main:main", {}],
  [{ idleMinutes: 5 }, "agent:main:main", { idleMs: 5 * MINUTE_MS }],
  [{ idleMinutes: 5, reset: { atHour: 6 } }, "agent:main:main", { dailyHour: 6, idleMs: 5 * MINUTE_MS }],
  [
    { reset: { atHour: 6 }, resetByType: { group: { idleMinutes: "2h" } } },
    GROUP_KEY,
    { dailyHour: 6, idleMs: 120 * MINUTE_MS },
  ],
  [{ resetByType: { group: { mode: "off" }, thread: { atHour: 1 } } }, `${GROUP_KEY}:thread:2`, { dailyHour: 1 }],
  [{ resetByType: { dm: { mode: "off" } } }, "agent:main:slack:direct:1", {}],
  [{ reset: { atHour: 6, idleMinutes: 9 }, resetByChannel: { Slack: { mode: "daily" } } }, GROUP_KEY, { dailyHour: 4 }],
])("the policy of %j for %s", (session, key, policy) => {
  expect(resolveResetPolicy(parseConfig({ session }, "/state").session, key, undefined)).toEqual(policy);
});

test("the expiry reason is the limit that was exceeded first", () => {
  const toTimestamp = (hour) => new Date(2027, 0, 5, hour).getTime();
  const policy = { dailyHour: 4, idleMs: 120 * MINUTE_MS };
  expect(
    getExpiryReason(policy, { startedAt: toTimestamp(0), lastInteractionAt: toTimestamp(1) }, toTimestamp(3)),
  ).toBeUndefined();
  expect(
    getExpiryReason(policy, { startedAt: toTimestamp(0), lastInteractionAt: toTimestamp(1) }, toTimestamp(9)),
  ).toBe("idle");
  expect(
    getExpiryReason(policy, { startedAt: toTimestamp(0), lastInteractionAt: toTimestamp(3) }, toTimestamp(9)),
  ).toBe("daily");
});

test.each([
  ["Europe/Berlin", 4, "2027-03-27T00:00Z", ["03-27T03:00", "03-28T02:00", "03-29T02:00"]],
  ["Europe/Berlin", 2, "2027-03-27T00:00Z", ["03-27T01:00", "03-28T01:00", "03-29T00:00"]],
  ["Europe/Berlin", 2, "2027-10-29T23:00Z", ["10-30T00:00", "10-31T00:00", "11-01T01:00"]],
  ["America/Santiago", 0, "2027-09-04T00:00Z", ["09-04T04:00", "09-05T04:00", "09-06T03:00"]],
])(
  "in %s the reset at hour %i occurs once per day across a DST transition",
  (timeZone, dailyHour, startTime, expectedResets) => {
    vi.stubEnv("TZ", timeZone);
    const resets = [];
    let startedAt = Date.parse(startTime);
    for (let now = startedAt; now < Date.parse(startTime) + 70 * 60 * MINUTE_MS; now += 10 * MINUTE_MS) {
      if (!getExpiryReason({ dailyHour }, { startedAt, lastInteractionAt: now }, now)) continue;
      resets.push(new Date(now).toISOString().slice(5, 16));
      startedAt = now;
    }
    expect(resets).toEqual(expectedResets);
  },
);

test("missing timestamps default to the header's timestamp, then to updatedAt", () => {
  const row = { sessionId: "s", updatedAt: 500 };
  const headerTime = new Date(100).toISOString();
  expect(getSessionTimes(row, headerTime, 1000)).toEqual({ startedAt: 100, lastInteractionAt: 100 });
  expect(getSessionTimes(row, undefined, 1000)).toEqual({ startedAt: 500, lastInteractionAt: 500 });
  expect(getSessionTimes({ ...row, sessionStartedAt: 2000, lastInteractionAt: -1 }, headerTime, 1000)).toEqual({
    startedAt: 100,
    lastInteractionAt: 100,
  });
});
