import * as fc from "fast-check";

// A fixed seed makes property tests reproducible. Set SEED to try other cases.
fc.configureGlobal({ seed: Number(process.env.SEED ?? 1) });
