"""`tgrpo audit --labels`"""

import asyncio
import json
import random
from itertools import permutations

import pytest

from tests.conftest import file_with
from tests.harness import ROOT, settings, write_jsonl
from tgrpo.core.errors import InputError
from tgrpo.session.configuring import Invocation
from tgrpo.session.label_audit import audit_labels, read_labelled


def read(file):
    return read_labelled(Invocation.from_python(None, None), file)


def with_verdicts(count, winner):
    pairs = list(permutations(range(3), 2))
    row = {"answers": list("abc"), "scores": [1, 2, 3], "verdicts": [[a, b, winner(a, b)] for a, b in pairs]}
    return asyncio.run(
        audit_labels(read(write_jsonl("labels.jsonl", [{"query": f"{n}?"} | row for n in range(count)])))
    )


@pytest.mark.parametrize(
    ("name", "text", "labels"),
    [
        ("a.jsonl", '{"query": "q", "answers": ["a", "b", "c"], "Scores": [1, null, "2.5"]}', [1, None, 2.5]),
        (
            "a.jsonl",
            '{"query": "q", "answers": ["a", "b", "c"], "preferences": [[0, 1, 1], [1, 0, 3]]}',
            [0.75, 0.25, None],
        ),
        ("a.jsonl", '{"prompt": "q", "chosen": "a", "rejected": "b"}', [1, 0]),
        ("a.csv", "Question;Answer 1;Answer 2;Score 1;Score 2\nq;a;b;1,5;0\n", [1.5, 0]),
        ("a.csv", "question,answer 2,answer 1,score 1,score 2\nq,b,a,1,0\nTotal,,,1,0\n", [1, 0]),
        ("a.csv", "Our labels\n\nquestion,response_a,response_b,Winner\nq,a,b,model_b\nr,a,b,tie\n", [0, 1]),
    ],
)
def test_labels_in_the_forms_that_people_save(name, text, labels):
    ((given, group),) = read(file_with(name, text)).groups
    assert (list(group.labels), given.question.metadata, given.question.answers) == (labels, {}, ())
    assert group.answers[:2] == ["a", "b"]


@pytest.mark.parametrize(
    ("more", "complaint"),
    [
        ({}, "no row has labels"),
        ({"scores": [1]}, "line 1: .scores. must give a number for each of the 2"),
        ({"preferences": [[1, 2, 1]]}, "line 1: .* Answers count from 0 to 1"),
        ({"winner": 0}, "must name the better answer as 1, 2"),
        ({"answers": list("abcdefghijklmnopq"), "winner": 1}, "up to 16 answers"),
    ],
)
def test_bad_labels_are_refused_by_line(more, complaint):
    with pytest.raises(InputError, match=complaint):
        read(write_jsonl("labels.jsonl", [{"query": "q", "answers": ["a", "b"]} | more]))


@pytest.mark.parametrize(
    ("count", "winner", "agreement", "ending"),
    [
        (20, lambda a, b: 1 + (b > a), 1, "Use --set reward.schedule=round_robin --set reward.verdicts=hard."),
        (19, lambda a, b: 1 + (b > a), 1, "too few labels"),
        (20, lambda a, b: 1 + (b < a), -1, "better than chance"),
        (20, lambda a, b: 1, 0, "better than chance"),
    ],
)
def test_the_recommendation(count, winner, agreement, ending):
    found = with_verdicts(count, winner)
    assert [each.agreement.mean for each in found.schedules] == pytest.approx([agreement] * 2)
    assert ending in found.recommendation


@pytest.mark.slow
def test_a_judge_is_paid_once_for_all_schedules(hosted, standin):
    draws, rows = random.Random(0), []
    for n in range(4):
        scores = [draws.gauss(0, 1) for _ in range(4)]
        rows.append(
            {"query": f"{n}?", "answers": [f"[[q={q:+.2f} #n{n}x{k}]]" for k, q in enumerate(scores)], "scores": scores}
        )
    arguments = ["audit", "--labels", write_jsonl("labels.jsonl", rows), "--judge", "openai:m"]
    assert "up to 64 calls" in hosted.run(*arguments, "--dry-run").out
    found = json.loads(hosted.run(*arguments, "--json", *settings(prices__judge__call=0.01)).out)
    by_name = {each["settings"].replace("reward.", ""): each for each in found["schedules"]}
    assert by_name["schedule=round_robin verdicts=soft both_orders=true"]["agreement"]["mean"] > 0.7
    assert by_name["schedule=listwise repeats=4"]["cost"] == pytest.approx(0.04)
    assert "too few labels" in hosted.run(*arguments).out
    assert standin.world.calls["judge"] == 64


@pytest.mark.slow
def test_the_vicuna_votes_give_the_figures_in_the_docs(keyless, public_data):
    found = json.loads(keyless.run("audit", "--labels", public_data / "vicuna80/groups.jsonl", "--json").out)
    page = (ROOT / "docs/rewards.md").read_text()
    shown = ["{mean:.2f} ({low:.2f} to {high:.2f})".format(**each["agreement"]) for each in found["schedules"]]
    assert (found["groups"], len(shown), [figure for figure in shown if figure not in page]) == (80, 9, [])
