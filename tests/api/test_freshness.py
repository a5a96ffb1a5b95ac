"""Results are never stale: what is free is computed again, and a key holds every setting that matters."""

import json

import pytest

import tgrpo
from tests.conftest import BETTER, WORSE
from tests.harness import train, write_jsonl
from tests.standin import StandIn
from tgrpo.core.settings.config import Config
from tgrpo.rewards.jobs import GRADE, GradeRequest
from tgrpo.runtime.keys import job_key, settings_for
from tgrpo.runtime.spec import RunSpec

GROUP = {"query": "Why?", "rubrics": ["Is right."], "answers": [WORSE, BETTER]}
PLUGIN = """
import tgrpo

def terms(settings, evidence):
    calls = [entry.calls for entry in evidence.entries]
    return {"reward": [FACTOR * n for n in range(len(calls))], "calls": calls, evidence.question.id: calls}

METHOD = tgrpo.Method(terms, grades_answers=True)

class Judge:
    def __init__(self, model): ...

    async def grade(self, question, answer):
        tgrpo.record("my_api", tgrpo.Usage(calls=1))
        return tgrpo.Grade(scores=[1] * len(question.rubrics))
"""
WITH_PLUGIN = ["--set", "reward.method=mine", "--set", "judge.backend=mine"]


@pytest.fixture
def plugin(hosted):
    (info := hosted.folder / "site/mine-1.dist-info").mkdir(parents=True)
    (info / "entry_points.txt").write_text("[tgrpo.rewards]\nmine = mine:METHOD\n[tgrpo.judges]\nmine = mine:Judge\n")
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    hosted.environment["PYTHONPATH"] += f":{info.parent}"
    return lambda factor: (info.parent / "mine.py").write_text(PLUGIN.replace("FACTOR", str(factor)))


def test_an_edited_reward_takes_effect(hosted, plugin):
    file, rewards = write_jsonl("groups.jsonl", [GROUP]), []
    for factor in (1, 100):
        plugin(factor)
        rewards.append(json.loads(hosted.run("rank", file, *WITH_PLUGIN).out)["rewards"])
    assert rewards == [[0, 1], [0, 100]]


def test_a_plugin_has_its_own_service_its_own_terms_and_the_count_of_calls(hosted, plugin):
    plugin(1)
    hosted.run(*train(steps=1, prices__sampler__call=1), *WITH_PLUGIN)
    (step,) = hosted.metrics()
    assert step["reward/calls"] == step["rollout/search_calls"] + step["rollout/browse_calls"] > 0
    assert step["reward/q0"] + step["reward/q1"] == 2 * step["reward/calls"]
    assert step["spend/my_api_calls"] == step["judge/gradings"]
    assert "my_api" in hosted.run("status", "run").out
    assert "my_api" in hosted.reported()


@pytest.mark.parametrize(
    ("change", "is_new"),
    [
        ({"coverage_threshold": 3}, True),
        ({"max_input_tokens": 999}, False),
        ({"extra_body": {"a": 1}}, True),
        ({"max_output_tokens": 9}, False),
    ],
)
def test_a_key_holds_what_can_change_the_result(change, is_new):
    request = GradeRequest(question=tgrpo.Question(id="", query="q"), answer="a")
    keys = {
        job_key(GRADE, "p", request, settings_for(GRADE, RunSpec(config=Config(judge=judge)))) for judge in ({}, change)
    }
    assert len(keys) == 1 + is_new


def test_another_server_of_the_same_model_name_is_asked_anew(in_process, standin, monkeypatch):
    settings = {"judge.backend": "openai", "judge.model": "m"}
    with StandIn() as other:
        for server in (standin, other, standin):
            monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
            tgrpo.rank([GROUP], settings=settings)
    assert (standin.world.calls["judge"], other.world.calls["judge"]) == (2, 2)


def test_rank_says_why_a_transcript_lost_its_format_reward(in_process):
    call = '<call_tool name="google_search">q</call_tool><tool_output>r</tool_output><think>b</think>'
    texts = [f"a</think>{call}<answer>{BETTER}</answer><|im_end|>", f"<think>a</think><answer>{WORSE}</answer>"]
    (ranking,) = tgrpo.rank([{"query": "Why?", "transcripts": texts}])
    assert (ranking.rewards, ranking.format_reasons) == ([2, 0], ["ok", "no_search"])
