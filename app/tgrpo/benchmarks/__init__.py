"""The benchmarks: each is a module or folder with its reader, prompts, scoring and summary."""
