"""`tgrpo.TournamentReward`, called as TRL calls a reward. tests/integration has TRL itself."""

import os
import pickle
from types import SimpleNamespace

import psutil
import pytest

import tgrpo
from tests.standin.world import refusal

ANSWERS = ["[[q=-3.00 #a]]", "[[q=+3.00 #b]]", "[[q=+0.00 #c]]"]


def redis_guards():
    return [child.pid for child in psutil.Process().children() if "tgrpo-redis" in child.cmdline()]


@pytest.fixture
def reward(in_process):
    with tgrpo.TournamentReward() as made:
        yield made


def test_a_completion_that_was_cut_off_falls_behind(reward, caplog):
    class Trainer:
        max_completion_length, processing_class = 2, SimpleNamespace(eos_token_id=0, pad_token_id=0)

        def log_metric(self):
            pass

    batch = {"prompts": ["Why?"] * 3, "completions": ANSWERS, "log_metric": Trainer().log_metric}
    assert reward(**batch, completion_ids=[[5], [5, 5], [5, 0]]) == [0, 0, 0.5]
    assert "Raise max_completion_length" not in caplog.text
    assert reward(**batch, completion_ids=[[5, 5]] * 3) == [0, 1, 0.5]
    assert "Raise max_completion_length" in caplog.text


def test_plain_and_conversational_calls_share_one_redis_and_their_verdicts(reward, standin):
    rubrics = [["Names the cause."]] * 3
    assert reward(prompts=["Why?"] * 3, completions=ANSWERS, rubrics=rubrics, completion_ids=[[1]] * 3) == [0, 1, 0.5]
    assert b"Names the cause." in standin.world.requests["judge"][0].body
    (guard,) = redis_guards()

    prompts = [[{"role": "user", "content": [{"type": "text", "text": "Why?"}]}]] * 3
    completions = [[{"role": "assistant", "content": f"<think>Hm.</think>{answer}"}] for answer in ANSWERS]
    assert reward(prompts=prompts, completions=completions, rubrics=rubrics) == [0, 1, 0.5]
    with pickle.loads(pickle.dumps(reward)) as copy:
        assert copy(prompts=["Why?"] * 3, completions=ANSWERS, rubrics=rubrics) == [0, 1, 0.5]
    assert (redis_guards(), standin.world.calls["judge"]) == ([guard], 3)
    reward.close()
    assert not redis_guards()


def test_a_prompt_that_comes_twice_in_a_row_is_two_groups(reward):
    reward(prompts=["a"] * 3, completions=ANSWERS)
    assert reward(prompts=["a"] * 6, completions=ANSWERS + ANSWERS[::-1]) == [0, 1, 0.5, 0.5, 1, 0]


@pytest.mark.parametrize(
    ("settings", "earlier", "prompts", "variables"),
    [
        ({}, "", "aaabb", {}),
        ({}, "aaaa", "bb", {}),
        ({}, "", "aa", {"WORLD_SIZE": "2"}),
        ({"rollout.group_size": 4}, "", "aa", {}),
        ({"rollout.group_size": 4}, "", "aabbbbcc", {}),
    ],
)
def test_part_of_a_group_is_never_ranked(in_process, standin, settings, earlier, prompts, variables):
    os.environ.update(variables)
    with tgrpo.TournamentReward(settings=settings) as reward:
        reward(prompts=list(earlier), completions=["same"] * len(earlier))
        with pytest.raises(tgrpo.InputError, match="Part of a group cannot be ranked"):
            reward(prompts=list(prompts), completions=[str(n) for n in range(len(prompts))])
    assert not standin.world.calls


def test_columns_are_read_as_in_a_file_and_one_like_rubrics_is_used(reward, standin):
    reward(prompts=["a"] * 3, completions=ANSWERS, rubrics_v2=["Is kind."] * 3, index=[0, 1, 2])
    assert b"Is kind." in standin.world.requests["judge"][0].body


def test_it_goes_on_after_a_fault_and_its_budget_covers_all_calls(in_process, standin):
    with tgrpo.TournamentReward(settings={"budget.max_calls": 4}) as reward:
        standin.world.script["judge"].append(refusal(401))
        with pytest.raises(tgrpo.Stopped, match="401"):
            reward(prompts=["a"] * 2, completions=ANSWERS[:2])
        for name in "ab":
            assert reward(prompts=[name] * 2, completions=ANSWERS[:2]) == [0, 1]
        for _ in range(2):
            with pytest.raises(tgrpo.Stopped, match="budget"):
                reward(prompts=["e"] * 2, completions=ANSWERS[:2])
    assert standin.world.calls["judge"] == 4


class Trainer:
    """As much of TRL's trainer as a reward can see."""

    num_generations, num_generations_eval = 4, 1

    def __init__(self, training):
        self.model = SimpleNamespace(training=training)

    def log_metric(self, name, value):
        pass


@pytest.mark.parametrize("settings", [{}, {"rollout.group_size": 4}])
def test_what_trl_cannot_compare_gets_none_and_a_reason(in_process, standin, caplog, settings):
    answers = [*ANSWERS, "[[q=-6.00 #d]]"]
    whole = pytest.approx([1 / 3, 1, 2 / 3, 0])
    with tgrpo.TournamentReward(settings=settings) as reward:

        def rewards(prompts, trainer=None):
            more = {"log_metric": trainer.log_metric} if trainer else {}
            completions = (answers * 2)[: len(prompts)]
            return reward(prompts=list(prompts), completions=completions, trainer_state=object(), **more)

        assert rewards("aabb", Trainer(training=False)) == rewards("abcd") == [None] * 4
        assert rewards("a") == [None]
        assert "num_generations_eval" in caplog.text
        assert rewards("aabb", Trainer(training=True)) == [None] * 4
        assert "prompts differ" in caplog.text
        assert not standin.world.calls
        for trainer in (Trainer(training=True), None):
            mixed = rewards("abbcdddd", trainer)
            assert (mixed[:4], mixed[4:]) == ([None] * 4, whole)


def test_a_rollout_that_ends_on_a_tool_has_a_blank_answer(reward, standin):
    call = {"role": "assistant", "content": "Let me search. [[q=+9.00 #z]]", "tool_calls": [{"type": "function"}]}
    result = {"role": "tool", "name": "search", "content": "A hit."}
    completions = [[call, result], [call], [call, result, {"role": "assistant", "content": ANSWERS[0]}]]
    first, second, answered = reward(prompts=[[{"role": "user", "content": "Why?"}]] * 3, completions=completions)
    assert first == second < answered
    assert not any(b"Let me search" in request.body for request in standin.world.requests["judge"])


def test_a_missing_key_shows_when_it_is_built():
    with pytest.raises(tgrpo.InputError, match="TOURNAMENT_JUDGE_API_KEY"):
        tgrpo.TournamentReward()
