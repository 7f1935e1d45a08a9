export { type Connection, ConnectionLost, connect } from "../gateway/client.ts";
export type { MethodName, ParamsOf, ResultOf } from "../gateway/methods/table.ts";
export type { ChatState, WireEvent } from "../gateway/protocols/openclaw/protocol.ts";
