import { Command, CommanderError, Option } from "commander";
import { resolveStateDir } from "../config/state-dir.ts";
import { describeError, getErrorCode, TidemarkError } from "../platform/error.ts";
import { manifest } from "../platform/version.ts";
import { createIntegerParser, defineClientCommand, defineCommand } from "./define-command.ts";
import { defineMaintenanceCommands } from "./define-maintenance-commands.ts";
import { EXIT_CODES, getExitCode } from "./exit.ts";
import { installConsoleSanitizer } from "./terminal/print.ts";
import { sanitizeText } from "./terminal/sanitize.ts";

const HELP_FOOTER = `
Example:
  tidemark chat -m "Hello"

Exit codes:
  0    success
  1    failure
  2    wrong usage
  3    no gateway could be reached
  4    the gateway rejected the token
  130  interrupted`;

export async function main(argv: string[]): Promise<void> {
  installConsoleSanitizer();
  // A reader such as `head` may close the pipe early.
  process.stdout.on("error", (error) => process.exit(getErrorCode(error) === "EPIPE" ? undefined : EXIT_CODES.failed));
  process.stderr.on("error", () => {});
  try {
    await defineProgram().parseAsync(argv);
  } catch (error) {
    // Commander has printed its own message, or the help.
    if (error instanceof CommanderError) process.exitCode = error.exitCode && EXIT_CODES.usage;
    else {
      console.error(error instanceof TidemarkError ? describeError(error) : error);
      process.exitCode = await getExitCode(error);
    }
  }
}

/** Each command's module is imported lazily, to keep startup fast. */
export function defineProgram(): Command {
  const program = new Command("tidemark")
    .description("Keeps an AI agent's conversations: routed, stored, compacted and kept apart.")
    .version(manifest.version)
    .exitOverride()
    .configureHelp({ minWidthToWrap: 10 })
    .configureOutput({ outputError: (text, write) => write(sanitizeText(text)) })
    .addHelpText("after", HELP_FOOTER)
    .showHelpAfterError("Add --help to see the options.")
    .hook("preAction", (_, action) => checkStateFormat(action));

  defineCommand(program, "gateway", "Run the gateway", "tidemark gateway --port 18700")
    .option("--port <port>", "the port for HTTP and WebSocket", createIntegerParser(0, 65535))
    .option("--model <model>", "the model of every agent, in place of the config's")
    .hook("preAction", async () => (await import("./configure-heap.ts")).configureV8Heap())
    .action(async (options) => (await import("./commands/gateway.ts")).runGateway(options));

  defineClientCommand(
    program,
    "chat",
    "Chat with an agent",
    'tidemark chat --session trip -m "Where did we leave off?"',
  )
    .option("-m, --message <text>", "send one message, print the reply and exit; - reads standard input")
    .option("-s, --session <key>", "the session", "main")
    .option("--agent <id>", "the agent, for a key that names none")
    .option("--model <model>", "switch the session to this model")
    .action(async (options) => (await import("./commands/chat.ts")).runChat(options));

  defineClientCommand(
    program,
    "status",
    "Show the gateway, the model and the latest sessions",
    "tidemark status --json",
  )
    .option("--json", "print JSON")
    .action(async (options) => (await import("./commands/status.ts")).runStatus(options));

  defineClientCommand(
    program,
    "dashboard",
    "Print a fresh sign-in link for the control page",
    "tidemark dashboard",
  ).action(async (options) => (await import("./commands/dashboard.ts")).runDashboard(options));

  const sessions = defineClientCommand(
    program,
    "sessions",
    "List sessions, newest first",
    "tidemark sessions --active 60",
  )
    .option("--agent <id>", "list this agent's sessions (default: the default agent's)")
    .option("--all-agents", "list the sessions of all agents")
    .addOption(
      new Option("--store <path>", "work on this sessions.json, without a gateway").conflicts([
        "agent",
        "allAgents",
        "url",
      ]),
    )
    .option("--active <minutes>", "only sessions updated within this many minutes", createIntegerParser(1))
    .option("--json", "print JSON")
    .action(async (options) => (await import("./commands/sessions.ts")).runSessions(options));

  const importSearchAndShow = (): Promise<typeof import("./commands/search-and-show.ts")> =>
    import("./commands/search-and-show.ts");

  defineCommand(
    sessions,
    "context [key]",
    "Show the model's context, with tokens for each part",
    "tidemark sessions context trip --full",
  )
    .option("--full", "print the prompt and the messages too")
    .action(async (key = "main", _, command) =>
      (await import("./commands/context.ts")).runContext(key, command.optsWithGlobals()),
    );

  defineCommand(
    sessions,
    "search <query...>",
    "Search all stored messages",
    'tidemark sessions search "where is the spare key?"',
  )
    .option("-s, --session <key>", "only in this session; may be repeated", (key, keys: string[] = []) => [
      ...keys,
      key,
    ])
    .option("--role <role>", "user, assistant, tool, summary or note")
    .option("--since <date>", "the earliest ISO date or time")
    .option("--until <date>", "the latest ISO date or time")
    .option("--limit <count>", "the maximum number of results (default: 10)", createIntegerParser(1, 200))
    .action(async (words, _, command) =>
      (await importSearchAndShow()).runSearch(words.join(" "), command.optsWithGlobals()),
    );

  defineCommand(sessions, "show [key]", "Print a session's latest messages", "tidemark sessions show trip --limit 20")
    .option("--limit <count>", "the maximum number of messages (default: 50)", createIntegerParser(1, 1000))
    .option("--at <entry>", "end with this entry")
    .option("--id <sessionId>", "an earlier session of the key, as /history lists them")
    .action(async (key = "main", _, command) => (await importSearchAndShow()).runShow(key, command.optsWithGlobals()));

  defineCommand(
    sessions,
    "export [key]",
    "Export a whole session",
    "tidemark sessions export trip --format markdown -o trip.md",
  )
    .addOption(
      new Option("--format <format>", "jsonl has every branch, markdown the active one")
        .choices(["jsonl", "markdown", "md"])
        .default("jsonl"),
    )
    .option("-o, --out <file>", "a new file, in place of standard output")
    .option("--id <sessionId>", "an earlier session of the key, as /history lists them")
    .action(async (key = "main", _, command) =>
      (await import("./commands/export.ts")).runExport(key, command.optsWithGlobals()),
    );

  const people = defineClientCommand(
    program,
    "people",
    "Export or erase all data about one person",
    "tidemark people export telegram:123",
  );

  defineCommand(
    people,
    "export <person>",
    "Export the person's data as JSON",
    "tidemark people export telegram:123 -o person.json",
  )
    .option("-o, --out <file>", "a new file, in place of standard output")
    .action(async (person, _, command) =>
      (await import("./commands/people.ts")).runPersonExport(person, command.optsWithGlobals()),
    );

  defineCommand(
    people,
    "forget <person>",
    "Erase the person's data permanently",
    "tidemark people forget telegram:123 --dry-run",
  )
    .option("--dry-run", "list what would be erased, and erase nothing")
    .option("-y, --yes", "skip the confirmation")
    .option("--json", "print JSON")
    .action(async (person, _, command) =>
      (await import("./commands/people.ts")).runForget(person, command.optsWithGlobals()),
    );

  defineMaintenanceCommands(program, sessions);

  defineCommand(
    program,
    "import <path>",
    "Import an OpenClaw state directory, pi transcripts or a JSON list of OpenAI-style messages",
    "tidemark import ~/.openclaw --dry-run",
  )
    .option("--dry-run", "report what would be imported, and write nothing")
    .option("--agent <id>", "the agent that gets pi transcripts or a list of messages")
    .option("-s, --session <key>", "the key for a single transcript or list")
    .option("--json", "print JSON")
    .action(async (path, options) => (await import("./commands/import.ts")).runImport(path, options));

  defineCommand(
    program,
    "backup <destination>",
    "Copy the state directory, even while it is in use",
    "tidemark backup ~/backups/monday",
  )
    .option("--json", "print JSON")
    .action(async (destination, options) => (await import("./commands/backup.ts")).runBackup(destination, options));

  defineCommand(
    program,
    "demo",
    "Play an invented conversation with a flush, compactions, a crash and recall",
    "tidemark demo --keep",
  )
    .option("--keep", "keep the temporary state directory")
    .action(async (options) => (await import("./commands/demo.ts")).runDemo(options));

  return program;
}

/** Runs before every command, because some read or write the state directory without opening the storage. */
async function checkStateFormat(action: Command): Promise<void> {
  if (action.name() === "demo" || action.optsWithGlobals().url) return;
  (await import("../storage/files/format.ts")).checkFormat(resolveStateDir(process.env));
}
