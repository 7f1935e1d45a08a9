import { connectToRunningGateway, type GatewayOptions } from "../open-gateway.ts";

export async function runDashboard(options: GatewayOptions): Promise<void> {
  await using gateway = await connectToRunningGateway(options);
  const { code } = await gateway.call("page.code", {});
  console.log(`${gateway.url?.replace(/^ws/, "http")}/#code=${code}`);
}
