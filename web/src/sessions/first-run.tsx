import type { VNode } from "preact";

const LOCAL_MODEL_CONFIG = `{ agents: { defaults: {
  model: "http://127.0.0.1:8080"
} } }`;

export function FirstRun({ isOpen }: { isOpen: boolean }): VNode {
  return (
    <details class="first-run" open={isOpen}>
      <summary>
        <strong>No language model is connected.</strong> The built-in offline model only quotes the conversation.
      </summary>
      <div class="columns">
        <div>
          <h2>Use a provider</h2>
          <p>
            Start the gateway with a key in its environment. OpenAI, Gemini, OpenRouter, Mistral and Groq work the same
            way.
          </p>
          <pre>ANTHROPIC_API_KEY=… tidemark gateway</pre>
        </div>
        <div>
          <h2>Use a local server</h2>
          <p>
            Name it in <code>tidemark.json</code> in the state directory, and restart. For Ollama, write{" "}
            <code>ollama/</code> and the model's name.
          </p>
          <pre>{LOCAL_MODEL_CONFIG}</pre>
        </div>
      </div>
    </details>
  );
}
