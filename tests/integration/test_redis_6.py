"""The tests that use Redis most, again on version 6.0, which Ubuntu 22.04 has."""

import os
import subprocess
import sys

from tests.harness import ROOT


def test_the_queue_and_the_api_work_on_redis_6_0(servers):
    environment = os.environ | {"PATH": f"{servers / 'redis6/bin'}{os.pathsep}{os.environ['PATH']}"}
    assert "v=6.0." in subprocess.check_output(["redis-server", "--version"], env=environment, text=True)
    tests = ["tests/runtime/queue", "tests/api/test_reward.py"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-n2", *tests], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-5000:]
