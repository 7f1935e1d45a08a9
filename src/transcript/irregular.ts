/** Irregular English forms that the stemmer misses, so that "buy" matches "bought". */
const WORD_FAMILIES = `begin began begun, break broke broken, bring brought, build built, buy bought, catch caught,
choose chose chosen, come came, draw drew drawn, drink drank drunk, drive drove driven, eat ate eaten, fall fell fallen,
feed fed, feel felt, fight fought, find found, fly flew flown, forget forgot forgotten, get got gotten, give gave given,
go went gone goes, grow grew grown, hear heard, hide hid hidden, hold held, keep kept, know knew known, lead led,
lend lent, lose lost, make made, mean meant, meet met, pay paid, ride rode ridden, run ran, say said, see saw seen,
sell sold, send sent, shoot shot, sing sang sung, sit sat, sleep slept, speak spoke spoken, spend spent, stand stood,
steal stole stolen, swim swam swum, take took taken, teach taught, tell told, think thought, throw threw thrown,
understand understood, wake woke woken, wear wore worn, win won, write wrote written, child children, man men,
woman women, person people, foot feet, tooth teeth, wife wives, knife knives, mouse mice`;

export const BASE_FORMS: ReadonlyMap<string, string> = new Map(
  WORD_FAMILIES.split(/,\s/).flatMap((family) => {
    const [base = "", ...forms] = family.split(" ");
    return forms.map((form) => [form, base] as const);
  }),
);
