"""`python -m tests.standin [TIME_SCALE]` serves until its input closes, and prints its variables as JSON."""

import json
import sys

from tests.standin import StandIn

with StandIn(time_scale=float(sys.argv[1]) if sys.argv[1:] else 0) as server:
    print(json.dumps(server.environment()), flush=True)
    sys.stdin.read()
