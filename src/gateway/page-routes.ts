import { fileURLToPath } from "node:url";
import { serveStatic } from "@hono/node-server/serve-static";
import { Hono } from "hono";

const ASSET_DIRECTORY = fileURLToPath(new URL("../../dist/web", import.meta.url));

/** The page renders untrusted text, so it may load from and connect to this gateway only. */
const CONTENT_SECURITY_POLICY = [
  ...["default-src 'none'", "script-src 'self'", "style-src 'self'", "img-src 'self' data:", "connect-src 'self'"],
  ...["base-uri 'none'", "form-action 'none'", "frame-ancestors 'none'", "require-trusted-types-for 'script'"],
].join("; ");

/** Serves the control page without authentication: its files hold no secret, and it signs in over the WebSocket. */
export function createPageRoutes(): Hono {
  const serveFile = serveStatic({ root: ASSET_DIRECTORY });
  return new Hono().on("GET", ["/", "/assets/:name"], async (context, next) => {
    context.header("content-security-policy", CONTENT_SECURITY_POLICY);
    context.header("x-content-type-options", "nosniff");
    context.header("referrer-policy", "no-referrer");
    // An asset's name changes with its content.
    context.header("cache-control", context.req.path === "/" ? "no-cache" : "max-age=31536000, immutable");
    return serveFile(context, next);
  });
}
