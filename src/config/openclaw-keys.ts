/** Advice for OpenClaw keys where suggesting the nearest known key would mislead. */
const KEY_ADVICE: readonly [path: RegExp, advice: string][] = [
  [/^session\.store$/, "Sessions are always in the state directory, which TIDEMARK_STATE_DIR moves."],
  [/^session\.threadBindings$/, "A thread always has a session of its own, and session.resetByType.thread expires it."],
  [/^session\.agentToAgent$/, "Agents do not write to each other."],
  [/\.typing(Mode|IntervalSeconds)$/, "A chat shows typing during each turn, until its reply turns out to be silent."],
  [/^compaction$/, "pi's settings go under agents.defaults.compaction."],
  [/\.compaction\.postCompactionSections$/, "AGENTS.md is in every prompt, so no compaction removes it."],
  [/\.compaction\.postIndexSync$/, "The search index always follows the transcripts."],
  [/\.silentReply(Rewrite)?$/, "A direct chat is never offered NO_REPLY, and no filler replaces it."],
  [/\.heartbeat\.lightContext$/, "A heartbeat leaves the conversation out unless isolatedSession is false."],
  [/\.heartbeat\.skipWhenBusy$/, "A heartbeat always waits while its session is busy."],
  [/^messages\.queue\.drop$/, "A full queue refuses a message before acknowledging it, and drops none."],
  [/^commands$/, "session.owners says who may use which slash commands."],
  [/^cron\.webhook(Token)?$/, "Results go to chats, and a bridge under channels.bridges can post them on."],
  [/^hooks\.(presets|gmail)$/, "There is no Gmail watcher. hooks.mappings can take what your own one posts."],
  [/\.allowUnsafeExternalContent$/, "What a webhook sends is always marked as outside content."],
  [/^tools\.profile$/, "Name the tools in tools.allow or tools.deny."],
];

export function getKeyAdvice(path: string): string | undefined {
  return KEY_ADVICE.find(([pattern]) => pattern.test(path))?.[1];
}

/** Returns an error message if ignoring the unknown key at `path` would be unsafe. */
export function getUnsupportedKeyError(path: string): string | undefined {
  // A transform may be the only filter between unwanted requests and the model.
  return /^hooks\.mappings\[\d+\]\.transform$/.test(path)
    ? `${path}: is not supported. Filter and reshape the request before it is posted, or use a template.`
    : undefined;
}
