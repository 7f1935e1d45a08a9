import { type Command, Option } from "commander";
import { createIntegerParser, defineClientCommand, defineCommand } from "./define-command.ts";

export function defineMaintenanceCommands(program: Command, sessions: Command): void {
  defineCommand(
    sessions,
    "cleanup",
    "Remove old sessions and files, by session.maintenance",
    "tidemark sessions cleanup --dry-run",
  )
    .option("--dry-run", "list what would be removed, and remove nothing")
    .option("--enforce", "remove even in warn mode")
    .option("--fix-missing", "also drop rows whose transcript is missing")
    .option("--active-key <key>", "an additional session to keep")
    .action(async (_, command) => (await import("./commands/cleanup.ts")).runCleanup(command.optsWithGlobals()));

  const agents = defineClientCommand(program, "agents", "List or delete agents", "tidemark agents list").option(
    "--json",
    "print JSON",
  );
  defineCommand(agents, "list", "List the agents", "tidemark agents list").action(async (_, command) =>
    (await import("./commands/agents.ts")).listAgents(command.optsWithGlobals()),
  );
  defineCommand(
    agents,
    "delete <id>",
    "Remove an agent from the config and archive its sessions",
    "tidemark agents delete work",
  )
    .option("--force", "skip the confirmation")
    .action(async (id, _, command) =>
      (await import("./commands/agents.ts")).deleteAgent(id, command.optsWithGlobals()),
    );

  defineCronCommands(
    defineClientCommand(program, "cron", "Manage scheduled jobs", "tidemark cron list").option("--json", "print JSON"),
  );

  defineCommand(program, "doctor", "Check the config, the models and the state directory", "tidemark doctor --fix")
    .option("--fix", "back up the config and apply the safe repairs")
    .option("--json", "print JSON")
    .action(async (options) => (await import("./commands/doctor.ts")).runDoctor(options));
}

function defineCronCommands(cron: Command): void {
  const importCronCommands = (): Promise<typeof import("./commands/cron.ts")> => import("./commands/cron.ts");
  const defineJobCommand = (...args: [string, string, string]): Command =>
    defineCommand(cron, ...args)
      .option("--name <name>", "the job's name")
      .addOption(
        new Option("--at <time>", "run once, at an ISO time or after a duration such as 20m").conflicts([
          "every",
          "cron",
        ]),
      )
      .addOption(new Option("--every <duration>", "run at an interval, such as 2h").conflicts("cron"))
      .option("--cron <expression>", 'run on a cron schedule, such as "0 9 * * 1-5"')
      .option("--tz <zone>", "the expression's time zone")
      .option("--message <text>", "a task, run in a new session each time")
      .addOption(
        new Option("--system-event <text>", "an event for the main session").conflicts([
          "message",
          "model",
          "thinking",
        ]),
      )
      .option("--session <key>", "isolated, main, or another session")
      .option("--wake <mode>", "for an event: now, or next-heartbeat")
      .option("--agent <id>", "the agent")
      .option("--model <model>", "the model of an isolated run")
      .option("--thinking <level>", "the thinking level of an isolated run")
      .option("--channel <channel>", "the delivery channel (default: the one that the owner last used)")
      .option("--to <chat>", "the chat on that channel")
      .option("--account <id>", "the account on that channel")
      .option("--chat-type <type>", "direct, group or channel")
      .option("--no-deliver", "do not deliver the reply")
      .option("--announce", "deliver the reply (default)")
      .option("--disable", "disable the job");

  defineJobCommand(
    "add",
    "Add a job",
    'tidemark cron add --cron "0 7 * * *" --tz Europe/Berlin --message "Sum up my notes."',
  ).action(async (_, command) => (await importCronCommands()).saveJob(undefined, command.optsWithGlobals()));
  defineJobCommand("edit <job>", "Change a job, given by its id or name", "tidemark cron edit Briefing --every 12h")
    .addOption(new Option("--enable", "enable the job").conflicts("disable"))
    .action(async (job, _, command) => (await importCronCommands()).saveJob(job, command.optsWithGlobals()));
  defineCommand(cron, "list", "List the jobs", "tidemark cron list").action(async (_, command) =>
    (await importCronCommands()).listJobs(command.optsWithGlobals()),
  );
  defineCommand(cron, "run <job>", "Run a job now, and wait for it", "tidemark cron run Briefing").action(
    async (job, _, command) => (await importCronCommands()).runJobNow(job, command.optsWithGlobals()),
  );
  defineCommand(cron, "runs <job>", "Show a job's latest runs", "tidemark cron runs Briefing")
    .option("--limit <count>", "the maximum number of runs (default: 50)", createIntegerParser(1, 5000))
    .action(async (job, _, command) => (await importCronCommands()).listRuns(job, command.optsWithGlobals()));
  defineCommand(cron, "rm <job>", "Remove a job and its log", "tidemark cron rm Briefing").action(
    async (job, _, command) => (await importCronCommands()).removeJob(job, command.optsWithGlobals()),
  );
}
