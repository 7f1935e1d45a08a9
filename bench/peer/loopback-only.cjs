// Preloaded into OpenClaw with --require. OpenClaw fetches a plugin catalog after each start, and no setting disables
// that. With DNS restricted to localhost, it uses its bundled copy. Plain JavaScript, because type stripping would add
// to its time and memory.
const dns = require("node:dns");
const { isIP } = require("node:net");

const { lookup } = dns;
const { lookup: lookupAsync } = dns.promises;
const isLocal = (name) => name === "localhost" || isIP(name);
const createLookupError = (name) =>
  Object.assign(new Error(`DNS lookup of ${name} is disabled in the benchmark.`), { code: "ENOTFOUND" });

dns.lookup = (name, ...rest) =>
  isLocal(name) ? lookup(name, ...rest) : process.nextTick(rest.at(-1), createLookupError(name));
dns.promises.lookup = (name, options) =>
  isLocal(name) ? lookupAsync(name, options) : Promise.reject(createLookupError(name));
