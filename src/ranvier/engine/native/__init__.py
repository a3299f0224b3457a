"""Running programs as machine code: targets, the compiler and its cache, the runtime, threads."""
