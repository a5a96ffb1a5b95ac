"""Listwise judging, ties, and the provider's prefix cache."""

import json
import math
import random
import statistics
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tgrpo
from tests.harness import read_jsonl, settings, train, write_jsonl
from tests.simulation import simulated_lists
from tests.standin.judges import chat_reply
from tests.standin.world import Answer, section
from tgrpo.core.records import Entry, Evidence, Listing, ListVerdict, Question
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import PriceSettings, RewardSettings
from tgrpo.models.chat.replies import ChatReply, read_completion
from tgrpo.rewards.judges.chat import read_list, read_verdict
from tgrpo.rewards.listwise import orders, overlapping_lists
from tgrpo.rewards.scoring import score_group
from tgrpo.runtime.spend import cost_of

CHAT = settings(judge__backend="openai", judge__model="m")
LISTWISE = [*CHAT, *settings(reward__schedule="listwise")]


def score_of(answers, lists):
    entries = [Entry(answer=answer) for answer in answers]
    evidence = Evidence(question=Question(id="1", query="Why?"), entries=entries, lists=lists)
    return score_group(RewardSettings(schedule="listwise"), evidence)


def lists_by(score, size, repeats=4):
    return [
        Listing(slots=order, verdict=ListVerdict(scores=[score(place, slot) for place, slot in enumerate(order)]))
        for order in orders(size, repeats, random.Random(0))
    ]


def reply(text, logprobs=()):
    return ChatReply(text, list(logprobs), Usage(calls=1))


@pytest.mark.parametrize(("room", "least"), [(8, 0.9), (4, 0.85)])
def test_a_liking_for_the_first_place_washes_out(room, least):
    draws, correlations = random.Random(0), []
    for seed in range(200):
        qualities = [draws.gauss(0, 1) for _ in range(8)]
        lists = simulated_lists(qualities, 4, seed, room)
        assert room < 8 or len(lists) == 4
        correlations.append(statistics.correlation(qualities, score_of("abcdefgh", lists).advantages))
    assert statistics.fmean(correlations) >= least


@given(st.lists(st.integers(0, 5), min_size=4, max_size=12), st.integers(4, 8))
def test_position_alone_is_never_taken_for_quality(qualities, repeats):
    size = len(qualities)
    lists = lists_by(lambda place, slot: qualities[slot] + 3 * (place == 0) + (size - place) / size, size, repeats)
    spread = max(qualities) - min(qualities)
    expected = [(quality - min(qualities)) / spread if spread else 0.5 for quality in qualities]
    assert score_of([str(slot) for slot in range(size)], lists).tournament == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("answers", "lists", "cause"),
    [
        (["same"] * 4, [], "identical"),
        (list("abcd"), lists_by(lambda place, slot: 7, 4), "ties"),
        (list("abcdefgh"), lists_by(lambda place, slot: place * 5 % 7, 8), "one_position"),
    ],
)
def test_groups_without_signal_get_zeros(answers, lists, cause):
    score = score_of(answers, lists)
    assert (set(score.advantages), score.no_signal) == ({0}, cause)


@given(st.lists(st.sampled_from([0, 10]), min_size=2, max_size=6), st.integers(1, 4))
def test_a_consistent_judge_is_believed_even_if_its_scores_read_the_same_backwards(scores, repeats):
    lists = lists_by(lambda place, slot: scores[slot], len(scores), repeats)
    expected = [score / 10 if len(set(scores)) > 1 else 0.5 for score in scores]
    assert score_of([str(slot) for slot in range(len(scores))], lists).tournament == pytest.approx(expected)


def test_copies_share_a_reward_and_a_blank_comes_last():
    score = score_of(["a", "b", "", "a"], lists_by(lambda place, slot: (0, 9)[slot], 2))
    assert score.tournament == (0.5, 1, 0, 0.5)


@given(st.lists(st.integers(1, 50), min_size=2, max_size=20), st.integers(100, 400))
def test_split_lists_fit_overlap_and_hold_every_answer(sizes, room):
    lists = overlapping_lists(range(len(sizes)), sizes, room)
    assert {slot for each in lists for slot in each} == set(range(len(sizes)))
    assert all(len(each) > 1 and sum(sizes[slot] for slot in each) <= room for each in lists)
    assert all(set(one) & set(two) for one, two in pairwise(lists))


@pytest.mark.parametrize(
    "text",
    [
        '{"scores": {"2": 3, "1": 8.5}}',
        'So:\n```json\n{"Scores": {"Answer 1": "8.5", "answer_2": 3}}\n```',
        '{"scores": [{"id": 2, "score": 3}, {"id": "1", "explanation": "Good.", "score": 8.5}]}',
    ],
)
def test_scores_are_matched_by_id(text):
    assert read_list(2, reply(text)).scores == (8.5, 3)


@pytest.mark.parametrize(
    "scores",
    [
        '{"1": 8}',
        '{"1": 8, "1": 3}',
        '{"1": 8, "2": 3, "1": 5}',
        '{"1": 8, "2": 3, "3": 5}',
        '{"0": 8, "1": 3}',
        '{"1": 11, "2": 3}',
        '{"1": -1, "2": 3}',
        '{"1": NaN, "2": 3}',
        '[{"id": 1, "score": 8}, {"id": 1, "score": 8}]',
        "[8, 3]",
    ],
)
def test_a_missing_or_doubled_id_or_an_impossible_score_is_no_verdict(scores):
    with pytest.raises(ValueError, match=r"\w"):
        read_list(2, reply(f'{{"scores": {scores}}}'))


@pytest.mark.parametrize("text", ['{"winners": [0]}', "0", '{"winner": "Tie"}'])
def test_a_tie_counts_only_where_it_is_allowed(text):
    assert read_verdict(reply(text), may_tie=True).winner is None
    with pytest.raises(ValueError, match=r"judge\.ties"):
        read_verdict(reply(text))


def test_half_of_a_ties_probability_goes_to_each_side():
    top = [{"token": token, "logprob": math.log(p)} for token, p in (("0", 0.6), ("1", 0.3), ("2", 0.1))]
    tokens = [{"token": '{"winners": ['}, top[0] | {"top_logprobs": top}, {"token": "]}"}]
    assert read_verdict(reply('{"winners": [0]}', tokens), may_tie=True).p_first == pytest.approx(0.6)


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 800}},
        {"prompt_tokens": 1000, "prompt_cache_hit_tokens": 800, "prompt_cache_miss_tokens": 200},
        {"prompt_tokens": 1000, "cache_read_input_tokens": 800, "prompt_tokens_details": {"cached_tokens": 800}},
        {"prompt_tokens": 50, "cache_read_input_tokens": 800, "cache_creation_input_tokens": 150},
    ],
)
def test_cached_tokens_are_counted_and_priced(usage):
    counted = read_completion({"usage": usage}).usage
    assert (counted.input_tokens, counted.cached_tokens) == (1000, 800)
    costs = [cost_of("judge", counted, PriceSettings(judge={"input": 1000} | more)) for more in ({}, {"cached": 100})]
    assert costs == pytest.approx([1, 0.28])


@pytest.mark.slow
def test_calls_are_ordered_so_that_the_cache_is_hit(hosted, standin):
    standin.judges.has_cache, standin.world.latency["judge"], shares = True, 0.3, []
    for name in ("true", "false"):
        answers = [f"[[q=+0.{n}0 #{name}{n}]] {'word ' * 1200}" for n in range(8)]
        file = write_jsonl("groups.jsonl", [{"query": f"Is it {name}?", "answers": answers}])
        hosted.run("rank", file, *CHAT, *settings(judge__warm_cache=name))
        (status,) = (hosted.folder / "home/.cache/tgrpo/verdicts").glob("*/status.json")
        spent = json.loads(status.read_text())["spend"]["judge"]
        shares.append(spent["cached_tokens"] / spent["input_tokens"])
    assert shares[0] > 0.35 > shares[1]  # 20 of the 28 matches begin with an answer that has been read


def test_a_long_group_is_split_or_refused_and_never_cut(hosted, standin):
    answers = [f"[[q={n - 3:+.2f} #n{n}]] {'word ' * 200}end" for n in range(7)]
    file = write_jsonl("groups.jsonl", [{"query": "Why?", "answers": [*answers, answers[0], ""]}])
    ranking = json.loads(hosted.run("rank", file, *LISTWISE, *settings(judge__max_input_tokens=2000)).out)
    prompts = [request.json["messages"][1]["content"] for request in standin.world.requests["judge"]]
    assert ranking["requests"] == len(prompts) > 4
    assert all(section(prompt, "answer 1") in answers and "[answer 5" not in prompt for prompt in prompts)
    assert statistics.correlation(list(range(7)), ranking["rewards"][:7]) > 0.9
    assert ranking["rewards"][7:] == [ranking["rewards"][0], 0]
    assert "never cut" in hosted.run("rank", file, *LISTWISE, *settings(judge__max_input_tokens=700), status=3).err
    assert "jev cannot score a list" in hosted.run("rank", file, "--set", "reward.schedule=listwise", status=2).err


def test_lists_and_ties_in_a_reward_function(standin, monkeypatch, tmp_path):
    for name, value in (standin.environment() | {"XDG_CACHE_HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    judge, answers = {"judge.backend": "openai", "judge.model": "m"}, [f"[[q={q:+.2f} #n{q + 3}]]" for q in (3, -3)]
    with tgrpo.TournamentReward(settings=judge | {"reward.schedule": "listwise"}) as reward:
        assert reward(prompts=["Why?"] * 2, completions=answers) == [1, 0]
    standin.world.intercept["judge"] = lambda r: (
        b"neither is better" in r.body and Answer(chat_reply('{"winners": [0]}'))
    )
    with tgrpo.TournamentReward(settings=judge | {"judge.ties": True}) as reward:
        assert reward(prompts=["Why?"] * 2, completions=answers) == [0.5, 0.5]


@pytest.mark.slow
def test_a_listwise_run_is_estimated_trained_and_audited(hosted, standin):
    arguments = [*train(steps=2, questions=4, group=6), *LISTWISE]
    assert "48 rollouts and about 32 lists" in hosted.run(*arguments, "--dry-run").out
    hosted.run(*arguments)
    lines, steps = read_jsonl(hosted.run_folder() / "judge.jsonl"), hosted.metrics()
    assert standin.world.calls["judge"] == sum(len(line.get("lists", ())) for line in lines) > 24
    assert all(step["judge/lists"] == step["judge/requests"] and step["train/examples"] for step in steps)
    assert "of two answers in a list, the earlier wins" in hosted.run("audit", "run").out
