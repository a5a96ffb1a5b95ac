"""What a run is told about itself."""

import pytest

from tgrpo.training.validations import WIN_RATE, Validations
from tgrpo.web.viewer.findings import findings

HEALTHY = {"rollout/answer_chars": 1000, "rollout/search_calls": 3, "format/ok": 0.9, "reward/has_answer": 0.7}
HEALTHY |= {"support/supported_claims": 0.8, "reward/mean": 1}
ALIKE = {"reward/degenerate_group_rate": 1, "reward/identical_groups": 8}


def warnings(later, wins=None, first=(HEALTHY,) * 4):
    rates = {f"{WIN_RATE}{end}": wins + gap for end, gap in (("", 0), ("_low", -0.1), ("_high", 0.1))} if wins else {}
    steps = dict(enumerate([*first] + [HEALTHY | later] * 4, 1))
    return [each.title for each in findings(steps, Validations(steps={8: rates} if wins else {}), 8) if each.is_warning]


@pytest.mark.parametrize(
    ("later", "wins", "title"),
    [
        ({"rollout/answer_chars": 2000}, 0.9, "Answers are growing"),
        ({"rollout/search_calls": 0.5}, None, "Searches are vanishing"),
        ({"format/ok": 0.3}, None, "The format is collapsing"),
        ({"support/supported_claims": 0.3, "reward/mean": 2}, None, "Claims are losing their support"),
        ({"reward/one_position_groups": 4}, None, "The judge picks one position"),
        ({"reward/one_position_groups": 8, "reward/degenerate_group_rate": 1}, 0.9, "The judge picks one position"),
        ({"reward/blank_groups": 8, "reward/degenerate_group_rate": 1}, 0.9, "Groups are without signal"),
        (ALIKE | {"reward/exact_match": 0}, None, "Groups are without signal"),
        (ALIKE, 0.5, "Groups are without signal"),
        ({"rollout/finish_timeout": 0.2}, None, "The agent runs out of time"),
        ({}, 0.2, "The policy is worse than at the start"),
    ],
)
def test_a_failure_gets_its_own_warning(later, wins, title):
    assert warnings(later, wins) == [title]


@pytest.mark.parametrize(
    ("later", "wins"),
    [
        ({}, None),
        (ALIKE | {"rollout/answer_chars": 100, "rollout/search_calls": 1, "reward/has_answer": 1}, 0.9),
        (ALIKE | {"reward/exact_match": 1}, None),
        (ALIKE, None),
        ({"rollout/search_calls": 0, "tools/snippet_search_calls": 3}, None),
        ({"support/supported_claims": 0.3, "reward/mean": 0.5}, None),
    ],
)
def test_a_run_that_is_healthy_or_may_have_mastered_its_task_is_not_told_that_it_failed(later, wins):
    assert warnings(later, wins) == []


def test_a_step_of_blank_answers_does_not_make_the_later_ones_look_long():
    assert warnings({}, first=[HEALTHY | {"rollout/answer_chars": 0, "reward/has_answer": 0}, *[HEALTHY] * 3]) == []


def test_calls_of_an_extra_tool_can_vanish_too():
    first = [HEALTHY | {"rollout/search_calls": 0, "tools/stock_calls": 2}] * 4
    assert warnings({"rollout/search_calls": 0, "tools/stock_calls": 0}, first=first) == ["Tool calls are vanishing"]
