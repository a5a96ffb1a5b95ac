import importlib
import sys

SPEED = ("step_time", "throughput", "pool", "scale", "load", "reward_call")
OTHERS = (
    "agreement",
    "chaos",
    "decoding",
    "demo",
    "endpoint",
    "evidence",
    "gpu_check",
    "loading",
    "memory",
    "methods",
    "not_found",
    "long_sequence",
    "parsers",
    "rank_server",
    "search",
    "search_scale",
    "skyrl_learning",
    "support",
    "trl_step",
    "two_gaussians",
    "viewer",
    "xquad",
)

for name in sys.argv[1:] or SPEED:
    if name not in SPEED + OTHERS:
        sys.exit(f"There is no benchmark {name}. Choose from: {', '.join(SPEED + OTHERS)}.")
    benchmark = importlib.import_module(f"benchmarks.{name}")
    print(f"\n## {name}: {benchmark.__doc__.splitlines()[0]}\n", flush=True)
    benchmark.main()
