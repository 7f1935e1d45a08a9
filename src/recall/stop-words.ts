/** English words that carry no topic. Other languages rely on inverse document frequency alone. */
export const STOP_WORDS: ReadonlySet<string> = new Set(
  `a an the this that these those some any each every all both either other another such
  i me my mine we us our you your he him his she her it its they them their there here
  am is are was were be been being do does did done have has had having will would shall should can could may might must
  what which who whom whose when where why how many much often kind kinds type types
  and or but if then than so as because while not no nor too very also just ever still about
  of in on at to for from by with without into onto over under up down out off before after during between through
  s t d ll m re ve don didn doesn isn wasn
  please tell say said says told mention mentioned remember recall again earlier`.split(/\s+/),
);
