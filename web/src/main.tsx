import { render } from "preact";
import { App } from "./app.tsx";
import { gateway } from "./gateway-client.ts";
import "./styles/base.css";
import "./styles/shell.css";
import "./styles/sessions.css";
import "./styles/conversation.css";
import "./styles/context.css";

/** Returns the sign-in code in the URL fragment, and removes it from the address bar and the history entry. */
function consumeSignInCode(): string | undefined {
  const code = /^#code=(.+)$/.exec(location.hash)?.[1];
  if (code) history.replaceState(null, "", location.pathname);
  return code;
}

gateway.start(consumeSignInCode());
addEventListener("hashchange", () => {
  const code = consumeSignInCode();
  if (code && gateway.status.value === "signed-out") gateway.start(code);
});
render(<App />, document.body);
