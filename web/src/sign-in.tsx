import type { VNode } from "preact";
import { gateway } from "./gateway-client.ts";
import logoUrl from "./mark.svg";

export function SignIn(): VNode {
  const onSubmit = (event: SubmitEvent): void => {
    event.preventDefault();
    gateway.start(String(new FormData(event.target as HTMLFormElement).get("token")).trim());
  };
  return (
    <main class="sign-in">
      <form class="card" onSubmit={onSubmit}>
        <img src={logoUrl} alt="" />
        <h1>Sign in to Tidemark</h1>
        {gateway.wasAuthRejected && (
          <p class="state failure" role="alert">
            That link or token was not accepted. A link works only once.
          </p>
        )}
        <p>
          Run <code>tidemark dashboard</code> for a link, or paste the gateway token.
        </p>
        <label>
          Gateway token
          <input name="token" type="password" autocomplete="off" required />
        </label>
        <button type="submit" class="primary">
          Sign in
        </button>
      </form>
    </main>
  );
}
