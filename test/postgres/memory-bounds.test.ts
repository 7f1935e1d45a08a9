// The same tests, on the server that this suite's setup starts.
import "../kills/memory-bounds.test.ts";
