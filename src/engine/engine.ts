import { randomUUID } from "node:crypto";
import type { Leadership } from "../cluster/leadership.ts";
import { createLocalCoordinator } from "../cluster/local-coordinator.ts";
import type { CommandServices } from "../commands/command.ts";
import { classifyInput } from "../commands/run-command.ts";
import { CompactionScheduler } from "../compaction/background/compaction-scheduler.ts";
import { SummaryWriter } from "../compaction/background/summary-writer.ts";
import type { Plugins } from "../compaction/plugins.ts";
import type { Config } from "../config/config.ts";
import type { Env } from "../config/state-dir.ts";
import { ContextBuilder } from "../context/context-builder.ts";
import { buildContextReport, type ContextReport } from "../context/context-report.ts";
import type { MeasuredContext } from "../context/measured-context.ts";
import { Maintenance } from "../maintenance/maintenance.ts";
import { FlushScheduler } from "../memory/flush-scheduler.ts";
import { MemoryInjector } from "../memory/memory-injection.ts";
import { runFlush } from "../memory/run-flush.ts";
import { CallLimiter } from "../models/call-limiter.ts";
import { Catalog } from "../models/catalog.ts";
import type { Model } from "../models/model.ts";
import { ModelClient } from "../models/model-client.ts";
import { type Clock, systemClock } from "../platform/clock.ts";
import type { Log } from "../platform/log.ts";
import type { EngineEvent, EngineEventListener } from "../queue/events.ts";
import { RunAbortedError } from "../queue/run-outcome.ts";
import { type RelayMessage, RunRegistry } from "../queue/run-registry.ts";
import { SessionQueueRegistry } from "../queue/session-queue-registry.ts";
import { Cron } from "../schedule/cron.ts";
import { Heartbeats } from "../schedule/heartbeats.ts";
import { Hooks } from "../schedule/hooks.ts";
import { resolveAudience } from "../sessions/audience.ts";
import { SessionLifecycle } from "../sessions/lifecycle/session-lifecycle.ts";
import { resolvePayer } from "../sessions/payer.ts";
import type { Snapshot } from "../sessions/session.ts";
import { SessionLoader } from "../sessions/session-loader.ts";
import type { OpenStorage } from "../storage/open-storage.ts";
import { McpTools } from "../tools/mcp/mcp-tools.ts";
import { selectTools } from "../tools/select-tools.ts";
import type { Tool } from "../tools/tool.ts";
import { ContextFitter } from "../turn/context-fitter.ts";
import { ContextPipeline } from "../turn/context-pipeline.ts";
import { generateReply } from "../turn/generate-reply.ts";
import { runPassThrough } from "../turn/pass-through.ts";
import { runSubagent } from "../turn/subagent.ts";
import { ToolRunner } from "../turn/tool-runner.ts";
import { Turn } from "../turn/turn.ts";
import { AgentService } from "./agent-service.ts";
import { BranchService } from "./branch-service.ts";
import { createBuiltInTools } from "./built-in-tools.ts";
import { ChatService } from "./chat-service.ts";
import { ConversationService } from "./conversation-service.ts";
import { Outbox } from "./delivery/outbox.ts";
import { EngineLifecycle } from "./engine-lifecycle.ts";
import { ExternalLoopApi } from "./external-loop-api.ts";
import { SessionInspector } from "./inspection/session-inspector.ts";
import { IdentityMigration } from "./people/identity-migration.ts";
import { PeopleService } from "./people/people-service.ts";
import { createRunHandler } from "./runs/run-handler.ts";
import { SessionService } from "./session-service.ts";

export interface EngineOptions {
  config: Config;
  storage: OpenStorage;
  log: Log;
  /** The environment that provides API keys. */
  env?: Env;
  models?: readonly Model[];
  /** Names of the enabled built-in tools. Defaults to all. */
  builtInToolNames?: readonly string[];
  /** Custom tools, offered in addition to the built-in tools. */
  tools?: readonly Tool[];
  plugins: Plugins;
  clock?: Clock;
  newId?(): string;
}

/** The services that adapters call. An adapter only translates formats to and from them. */
export interface Engine extends EngineLifecycle {
  readonly config: Config;
  readonly storage: OpenStorage;
  readonly catalog: Catalog;
  readonly chat: ChatService;
  readonly conversations: ConversationService;
  readonly externalLoop: ExternalLoopApi;
  readonly sessions: SessionService;
  readonly inspector: SessionInspector;
  readonly branches: BranchService;
  readonly people: PeopleService;
  readonly agents: AgentService;
  readonly cron: Cron;
  readonly hooks: Hooks;
  readonly outbox: Outbox;
  readonly maintenance: Maintenance;
  readonly leadership: Leadership;
  /** Subscribes to engine events. Returns the unsubscribe function. */
  on(listener: EngineEventListener): () => void;
}

/**
 * The composition root: builds each service once, from the lowest layer up. A service reaches a higher layer only
 * through a callback, which it must not call from its constructor.
 */
export async function createEngine(options: EngineOptions): Promise<Engine> {
  const { config, storage, log, plugins, env = {}, clock = systemClock, newId = randomUUID } = options;

  // Coordination and events. The Postgres code is loaded only if it is used.
  const coordinator = storage.cluster
    ? (await import("../cluster/postgres-coordinator.ts")).createPostgresCoordinator<
        RelayMessage,
        RunAbortedError["by"]
      >(storage.cluster, log, {
        isKeyBusy: (key) => queues.isBusy(key),
        wakeQueue: (key) => queues.wake(key),
        cancelClaimedRuns: ({ key, by, runIds }) => queues.cancelIfClaimed(key, new RunAbortedError(by), runIds),
        discardCompaction: (key, by) => compactions.discardLocal(key, by && new RunAbortedError(by)),
      })
    : createLocalCoordinator<RelayMessage, RunAbortedError["by"]>(storage, log);
  const { leadership, runWithLease } = coordinator;
  // Spread into the dependencies of most services. Each service's interface declares the subset that it uses.
  const common = { config, storage, coordinator, clock, log, newId };
  const runs = new RunRegistry(common);
  const emit = (event: EngineEvent): void => runs.publish(event);
  const on = (listener: EngineEventListener): (() => void) => runs.subscribe(listener);

  // Models and tools
  const catalog = new Catalog({ config, env, log, clock, models: options.models });
  const callLimiter = new CallLimiter(config.maxConcurrent, clock);
  const modelClient = new ModelClient({
    ...common,
    catalog,
    limiter: callLimiter,
    getPayer: (session, input) => resolvePayer(config, session, input),
  });
  const mcp = new McpTools({ config, log, clock, env });
  const localTools = [...createBuiltInTools(config, () => cron, options.builtInToolNames), ...(options.tools ?? [])];
  const listTools = async (): Promise<Tool[]> => [...localTools, ...(await mcp.list())];

  // Sessions and context
  const sessionLoader = new SessionLoader(common);
  const contextBuilder = new ContextBuilder({
    ...common,
    catalog,
    selectTools: (session) => selectTools(listTools, config.tools, session),
  });
  const measureContext = (session: Snapshot, model?: Model): Promise<MeasuredContext> =>
    contextBuilder.measure(session, model);
  const reportContext = async (key: string): Promise<ContextReport> => {
    const session = await sessionLoader.readSnapshot(key);
    return buildContextReport(session, await measureContext(session));
  };
  const lifecycle = new SessionLifecycle({
    ...common,
    sessionLoader,
    measureContext,
    emit,
    onBeforeBranchChange: (key) => compactions.discard(key),
    onSessionEnd: (endedSession) => flushes.flushBeforeReset(endedSession),
  });

  // Queue
  const queues: SessionQueueRegistry = new SessionQueueRegistry(
    { ...common, sessionLoader, lifecycle, runs, emit },
    () => runHandler,
  );

  // Memory and compaction
  const flushes = new FlushScheduler({
    ...common,
    sessionLoader,
    runWithLease,
    runFlush: (flushTask) => runFlush({ ...common, modelClient, contextBuilder }, flushTask),
  });
  const memory = new MemoryInjector({ storage, flushes, measureContext });
  const summaries = new SummaryWriter({ plugins, storage, log, modelClient, contextBuilder });
  const compactions: CompactionScheduler = new CompactionScheduler({
    ...common,
    sessionLoader,
    lifecycle,
    flushes,
    memory,
    summaries,
    measureContext,
    runWithLease,
    emit,
    runInQueue: (key, task) => queues.runTask(key, task),
    broadcastDiscard: (key, abortReason) => coordinator.broadcastDiscard(key, abortReason?.by),
  });

  // Turns
  const contextFitter = new ContextFitter({ ...common, contextBuilder, compactions });
  const contextServices = { ...common, contextBuilder, contextFitter, compactions };
  const contextPipeline = new ContextPipeline({ ...contextServices, lifecycle, memory });
  const replyDependencies = { ...contextServices, contextPipeline, modelClient };
  const toolRunner = new ToolRunner({
    ...common,
    contextBuilder,
    memory,
    listTools,
    spawnSubagent: (turn, call, task) => runSubagent({ ...common, catalog, lifecycle, queues, runs }, turn, call, task),
  });
  const commandServices: CommandServices = {
    ...common,
    catalog,
    sessionLoader,
    lifecycle,
    memory,
    queues,
    compactions,
    measureContext,
    emit,
    reportContext,
  };
  const runHandler = createRunHandler({
    clock,
    lifecycle,
    compactions,
    contextPipeline,
    toolRunner,
    emit,
    generateReply: (turn, isMidTurn) => generateReply(replyDependencies, turn, isMidTurn),
    classifyInput: (key, input) => classifyInput(commandServices, key, input),
    createTurn: (session, leadInput, signal) => new Turn({ ...common, emit }, session, leadInput, signal),
  });

  // Scheduled work
  const cron: Cron = new Cron({ ...common, catalog, queues, runs, emit });
  const heartbeats = new Heartbeats({ ...common, queues, runs });
  const hooks = new Hooks({ ...common, catalog, queues });
  const maintenance = new Maintenance({ ...common, queues, emit }, cron);

  // Services for adapters
  const identityMigration = new IdentityMigration(common);
  const chat = new ChatService({ ...common, catalog, queues, runs, compactions }, identityMigration);
  const conversations = new ConversationService(
    {
      ...common,
      catalog,
      sessionLoader,
      lifecycle,
      queues,
      runs,
      passThrough: (key, request, streamOptions) =>
        runPassThrough({ modelClient, contextBuilder }, sessionLoader.createSnapshot(key), request, streamOptions),
    },
    chat,
  );
  const externalLoop = new ExternalLoopApi({ ...contextServices, contextPipeline, queues, emit });
  const sessions = new SessionService({
    config,
    storage,
    catalog,
    lifecycle,
    compactions,
    queues,
    emit,
    reportContext,
  });
  const inspector = new SessionInspector({ storage, sessionLoader, lifecycle, memory, queues, runs, emit });
  const branches = new BranchService({ storage, sessionLoader, lifecycle, summaries, queues });
  const people = new PeopleService({ ...common, queues, compactions, flushes, emit }, cron);
  const agents = new AgentService({ ...common, catalog, queues, compactions, flushes }, cron);
  const outbox = new Outbox({ ...common, runs });
  runs.subscribe((event, isRemote) => {
    outbox.handleEvent(event);
    if (!isRemote) maintenance.handleEvent(event);
  });

  storage.search.start((key) => resolveAudience(config, key));
  const engineLifecycle = new EngineLifecycle({
    config,
    storage,
    log,
    mcp,
    coordinator,
    callLimiter,
    queues,
    flushes,
    compactions,
    scheduler: cron.scheduler,
    heartbeats,
    maintenance,
    identityMigration,
    chat,
    conversations,
  });
  return Object.assign(engineLifecycle, {
    config,
    storage,
    catalog,
    leadership,
    on,
    cron,
    hooks,
    maintenance,
    outbox,
    chat,
    conversations,
    externalLoop,
    sessions,
    inspector,
    branches,
    people,
    agents,
  });
}
