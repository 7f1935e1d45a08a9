export const KB = 1024;
export const MB = 1024 * KB;

/** Limits that cannot be configured. A test checks that docs/limits.md lists exactly these. */
export const LIMITS = {
  payloadBytes: 25 * MB,
  messageBytes: 25 * MB,
  images: 100,
  keyCharacters: 4096,
  queryCharacters: 2000,
  jsonDepth: 200,
  jsonValues: 500_000,
  lineBytes: 100 * MB,
  lineDepth: 1000,
  lineValues: 1_000_000,
  liveBranchBytes: 32 * MB,
  requestImageBytes: 25 * MB,
  personExportBytes: 400 * MB,
  connections: 10_000,
  unauthenticatedConnections: 1000,
  unauthenticatedPayloadBytes: 64 * KB,
  handshakeSeconds: 10,
  pipelinedRequests: 32,
  failedSignIns: 20,
  concurrentRequests: 1000,
  concurrentReads: 4,
  responseBacklogBytes: 64 * MB,
  clientBacklogBytes: 50 * MB,
  totalBacklogBytes: 500 * MB,
  replyCharacters: 2_000_000,
  replyBlocks: 1000,
  providerEventBytes: 16 * MB,
  toolSteps: 500,
} as const;
