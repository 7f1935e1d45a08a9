// An invented conversation: someone tells their assistant about a season of work on an old boat.

export const RULE_MESSAGE = "Always give distances in nautical miles.";
export const RECALL_DETAIL =
  "The spare key to the boathouse hangs behind the green lantern, on the third hook from the door.";
export const RECALL_QUESTION = "Where does the spare key to the boathouse hang?";

const BOAT_PARTS = [
  "hull",
  "rudder",
  "mast",
  "keel",
  "tiller",
  "bilge pump",
  "mainsail",
  "jib",
  "anchor chain",
  "cabin roof",
  "compass",
];
const REPAIR_VERBS = ["scraped", "sanded", "patched", "measured", "varnished", "rinsed", "inspected"];
const WEATHER = ["a stiff westerly", "fog until noon", "steady drizzle", "a flat calm", "bright, cold sunshine"];
const DEFECTS = [
  "a seized bolt",
  "soft wood at one end",
  "a missing shackle",
  "flaking paint underneath",
  "a hairline crack",
  "old repairs in the way",
];

/** The report of day 2 has `RECALL_DETAIL` in its middle, which the offline model's summary omits. */
export function buildDayReport(day: number): string {
  const pickChoice = (choices: string[], stride: number): string | undefined =>
    choices[(day * stride) % choices.length];
  return [
    `Day ${day} at the yard, with ${pickChoice(WEATHER, 3)} and the tide out for most of the working hours.`,
    `I ${pickChoice(REPAIR_VERBS, 2)} the ${pickChoice(BOAT_PARTS, 1)} in the morning, which took longer than planned because of ${pickChoice(DEFECTS, 5)}.`,
    `After lunch I ${pickChoice(REPAIR_VERBS, 3)} the ${pickChoice(BOAT_PARTS, 4)} and found ${pickChoice(DEFECTS, 1)}, so that goes on the list for later.`,
    day === 2 ? RECALL_DETAIL : `The ${pickChoice(BOAT_PARTS, 7)} can wait until the wood has dried out properly.`,
    `Tomorrow I mean to look at the ${pickChoice(BOAT_PARTS, 5)}, if the weather holds and the parts that I ordered have come.`,
    "Then I swept up, put the tools back on their shelves, checked the lines twice and walked home along the sea wall.",
    `That makes ${day * 6} hours so far, and I still hope to have her back in the water before the season is over.`,
  ].join(" ");
}
