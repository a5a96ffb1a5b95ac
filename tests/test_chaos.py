import pytest

from tests.chaos import FAULTS, schedule, survive
from tests.harness import ROOT

SEEDS = (0, 1, 2)


def test_these_seeds_have_every_fault():
    assert sorted(fault for seed in SEEDS for fault in schedule(seed)) == sorted(FAULTS)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_run_comes_through_a_schedule_of_faults_unchanged(seed, tmp_path):
    steps, _ = survive(seed, tmp_path)
    assert steps > len(schedule(seed))


@pytest.mark.slow
def test_a_users_agent_that_is_killed_in_mid_episode_comes_through_unchanged(tmp_path):
    faults = [("kill", "rollout"), ("kill", "coordinator"), ("restart_redis",), ("kill", "rollout")]
    steps, _ = survive(3, tmp_path, f"{ROOT}/tests/agents/plain_agent.py:run", faults)
    assert steps > len(faults)
