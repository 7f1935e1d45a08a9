import { type Command, InvalidArgumentError } from "commander";

export function defineCommand(parent: Command, name: string, description: string, example: string): Command {
  return parent
    .command(name)
    .description(description)
    .configureHelp({ ...parent.configureHelp(), showGlobalOptions: Boolean(parent.parent) })
    .addHelpText("after", `\nExample:\n  ${example}`);
}

/** Defines a command that connects to a gateway. */
export function defineClientCommand(...args: Parameters<typeof defineCommand>): Command {
  return defineCommand(...args)
    .option("--url <url>", "connect to this gateway instead of the state directory's owner")
    .option("--token <token>", "the gateway's token (or set TIDEMARK_GATEWAY_TOKEN)");
}

export function createIntegerParser(min: number, max: number = Number.MAX_SAFE_INTEGER): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(
      `Expected a whole number ${max < 1e6 ? `from ${min} to ${max}` : `of ${min} or more`}.`,
    );
  };
}
