import type { IncomingTranscript } from "../storage/session-importer.ts";

export type Fields = Record<string, unknown>;

/** The data at an import path, in the source application's format. Reading it has no side effects. */
export interface Source {
  format: "openclaw-files" | "openclaw-sqlite" | "pi" | "openai";
  sessions: SourceSession[];
  openclaw?: OpenClawState;
  /** One sentence for each item that is not imported. Reading a transcript can append more. */
  leftOut: string[];
}

export interface SourceSession {
  /** Undefined if the format has no agents. */
  agentId?: string;
  /** The session key without the `agent:<id>:` prefix. */
  name: string;
  /** The unvalidated session row. */
  fields: Fields;
  /** The current transcript, then the archives, newest first. */
  transcripts: [IncomingTranscript, ...IncomingTranscript[]];
}

export interface OpenClawState {
  root: string;
  /** `openclaw.json`, normalised to `agents.list`, with environment variables unexpanded. */
  settings: Fields;
  /** The default agent is first. */
  agentIds: string[];
  mainKey: string;
  /** The sender ids approved by pairing, by channel. */
  pairedSenders: Map<string, string[]>;
  jobs: Fields[];
  files: WorkspaceFile[];
}

export interface WorkspaceFile {
  agentId: string;
  /** Relative to the workspace. */
  path: string;
  read(): Promise<{ bytes: Buffer; isExecutable: boolean }>;
}

/** Report sections: the operator's remaining manual steps, and the items that were not imported. */
export interface ImportChecklist {
  toDo: string[];
  leftOut: string[];
}
