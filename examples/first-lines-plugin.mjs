// A compaction provider that needs no model: it keeps the first line of each message that a person sent.
//
//   { plugins: ["/path/to/first-lines-plugin.mjs"], agents: { defaults: { compaction: { provider: "first-lines" } } } }

const MAX_LINES = 40;

export default function register(api) {
  api.registerCompactionProvider({
    id: "first-lines",
    label: "First lines",
    async summarize({ messages, previousSummary }) {
      const lines = messages.filter((message) => message.role === "user").map(formatFirstLine);
      return [...(previousSummary?.split("\n") ?? []), ...lines].slice(-MAX_LINES).join("\n");
    },
  });

  // Cancels threshold compactions in the session named "verbatim". A turn that does not fit still compacts it.
  api.on("session_before_compact", ({ sessionKey, reason }) => ({
    cancel: sessionKey.endsWith(":verbatim") && reason === "auto-threshold",
  }));
}

function formatFirstLine({ content }) {
  const text = typeof content === "string" ? content : (content.find((block) => block.type === "text")?.text ?? "");
  return `- ${text.split("\n")[0].slice(0, 100)}`;
}
