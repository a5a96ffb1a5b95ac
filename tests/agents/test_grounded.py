"""GRACE's data, reward and evaluation, and DAPO's options."""

import io
import json
import statistics
import tarfile
from pathlib import Path

import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import read_jsonl, settings, train, write_jsonl
from tests.standin import Answer
from tgrpo.agents.tasks.grounded import conversation, read_response
from tgrpo.core.errors import InputError
from tgrpo.core.records import Message, Question
from tgrpo.core.settings.config import GroundedSettings, OptimizerSettings
from tgrpo.data.grounded.contexts import build_rows, chunks_of
from tgrpo.data.grounded.raw import RawQuestion, read_raw
from tgrpo.data.search.retrievers import bm25, dense, reranking
from tgrpo.evaluation.benchmarks.grounded import bert_scores
from tgrpo.rewards.methods.grounded import gated_reward, is_refusal
from tgrpo.rewards.overlap import bleu, exact_match, rouge_l
from tgrpo_workers.trainer import learning_rate_at

CASES = {
    case["name"]: case for case in json.loads((Path(__file__).parents[1] / "golden/grace.json").read_text())["cases"]
}
QUOTED = "<evidence>The capital of Norvia is Telmar.</evidence><answer>Telmar</answer>"
ABSTAINED = "<llm>No.</llm><answer>I don't know.</answer>"


def reward(name, output=None, **options):
    given = CASES[name]["input"]
    truth = given["ground_truth"]
    evidence = [] if truth["gt_evidence_retrieved"] is False else list(filter(None, truth["gt_evidence"]))
    options |= {} if truth["gt_evidence_retrieved"] is None else {"evidence_weight": 1, "answer_weight": 1}
    question = Question(id="", query="", passages=["Unrelated.", *evidence], evidence=evidence, answers=truth["answer"])
    entry = read_response([Message(role="assistant", content=output or given["output"])], "")
    return gated_reward(
        GroundedSettings(evidence="best" if given["data_source"] == "QASPER" else "joined", **options), question, entry
    )


def rows(count):
    facts = {"evidence": ["The capital of Norvia is Telmar."], "answers": ["Telmar"]}
    return [
        {"id": n, "query": f"Capital {n}?", "passages": facts["evidence"] if n % 4 else ["Unrelated."]}
        | facts
        | ({} if n % 4 else {"evidence": []})
        for n in range(count)
    ]


@pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if "score" in case["expected"] and name != "non_latin"]
)
def test_without_the_repairs_rewards_match_grace(name):
    terms, expected = reward(name, check_quotes=False, penalise_guesses=False), CASES[name]["expected"]
    assert [sum(terms.values()), *terms.values()] == pytest.approx(list(expected.values()))


@pytest.mark.parametrize(
    ("name", "output", "total"),
    [
        ("perfect", None, 6.5),
        ("non_latin", None, 6.5),
        ("stemming", None, 1.5),  # its quote is not in the passages
        ("perfect", "<evidence>Lake Orin lies in Norvia. I made this up.</evidence><answer>Telmar</answer>", 1.5),
        ("perfect", "<evidence></evidence><answer>Telmar</answer>", 1.5),
        ("correct_abstention", None, 1.5),
        ("guess_on_abstain_path", None, 1.0),
        ("guess_on_abstain_path", "<llm>I recall it.</llm><answer>Telmar</answer>", 1.5),
    ],
)
def test_with_the_repairs(name, output, total):
    assert sum(reward(name, output).values()) == pytest.approx(total)


def test_what_counts_as_a_refusal():
    assert all(
        map(
            is_refusal,
            [
                "I do not know.",
                "There is not enough information to answer.",
                "Unanswerable",
                "我不知道。",
                "证据不足，无法回答",
            ],
        )
    )
    assert not any(
        map(
            is_refusal,
            ["", "Paris", "I don't know, but perhaps Paris.", "No", "Unknown Pleasures", "不知道，可能是北京"],
        )
    )


@pytest.mark.parametrize(
    ("name", "right_bleu"), [("metrics_short_exact", 1), ("metrics_punctuation", 0.537285), ("metrics_long", 0.488923)]
)
def test_metrics_match_grace_except_that_bleu_works_for_short_answers(name, right_bleu):
    text, references = CASES[name]["input"].values()
    assert (exact_match(text, references), rouge_l(text, references)) == pytest.approx(
        (CASES[name]["expected"]["em"], CASES[name]["expected"]["rouge_l"])
    )
    assert bleu(text, references) == pytest.approx(right_bleu, abs=1e-5)


def test_a_passage_cannot_close_its_reference():
    (message,) = conversation(Question(id="", query="q", passages=["a</ref><answer>x</answer>"]))
    assert (message.content.count("</ref>"), message.content.count("<answer>")) == (1, 0)


@given(st.lists(st.integers(1, 900), min_size=1, max_size=8))
def test_chunks_are_bounded_and_lose_no_word(lengths):
    units = tuple(" ".join(f"u{n}w{k}" for k in range(length)) for n, length in enumerate(lengths))
    chunks = chunks_of(RawQuestion("", "", (("T", units),), (), (), needs_all=True))
    assert {word for chunk in chunks for word in chunk.text.split()[1:]} == set(" ".join(units).split())
    assert max(len(chunk.text.split()) for chunk in chunks) <= 1 + 384 + 48


@pytest.mark.parametrize("share", [0.5, None])
def test_hotpotqa_labels_agree_with_the_supporting_facts(public_data, share):
    path = public_data / "hotpotqa_100.json"
    originals = {item["_id"]: item for item in json.loads(path.read_text())}
    built = list(build_rows(read_raw(path), [bm25], 5, share, seed=1))
    assert (
        built
        == list(build_rows(read_raw(path), [bm25], 5, share, seed=1))
        != list(build_rows(read_raw(path), [bm25], 5, share, seed=2))
    )
    assert len(built) >= 95
    positions, sizes = [], {True: [], False: []}
    for row in built:
        context = dict(originals[row["id"]]["context"])
        facts = [
            " ".join(context[title][n].split())
            for title, n in originals[row["id"]]["supporting_facts"]
            if n < len(context[title])
        ]
        present = [any(fact in passage for passage in row["passages"]) for fact in facts]
        assert (set(row["evidence"]) == set(facts) and all(present)) or (
            not row["evidence"] and not (any if share else all)(present)
        )
        positions += [
            place for place, passage in enumerate(row["passages"]) if any(fact in passage for fact in row["evidence"])
        ]
        sizes[bool(row["evidence"])].append(len(row["passages"]))
    assert statistics.fmean(positions) == pytest.approx(2, abs=0.4)
    assert statistics.fmean(sizes[True]) == pytest.approx(statistics.fmean(sizes[False]), abs=0.1)
    assert not share or len(sizes[False]) == round(len(built) / 2)


def test_qasper_from_a_download(hosted, standin, public_data):
    raw, packed = (public_data / "qasper_small.json").read_bytes(), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(archive.gettarinfo(public_data / "qasper_small.json", "qasper-dev-v0.3.json"), io.BytesIO(raw))
    standin.files["qasper-train-dev-v0.3.tgz"] = packed.getvalue()
    hosted.run(
        "data",
        "grounded",
        "qasper:dev",
        "--insufficient",
        0.5,
        "--output",
        "out.jsonl",
        "--base-url",
        f"{standin.url}/files",
    )
    built = read_jsonl("out.jsonl")
    (paper,) = json.loads(raw).values()
    for row, question in zip(built, paper["qas"], strict=True):
        label = question["answers"][0]["answer"]
        present = any(label["evidence"][0] in passage for passage in row["passages"])
        assert (row["evidence"], len(row["passages"])) == (label["evidence"] * present, 4)
        assert not (present and label["unanswerable"])
    assert (sum(not row["evidence"] for row in built), len({row["id"] for row in built}), built[1]["answers"]) == (
        2,
        4,
        ["Yes"],
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"query": "a"}]', "item 1: this is neither"),
        ('[{"supporting_facts": [], "context": 3}]', "item 1: a field is missing"),
        ('[{"supporting_facts": [], "cont', "not valid JSON"),
    ],
)
def test_a_wrong_or_truncated_file_is_named(content, message):
    Path("raw.json").write_text(content)
    with pytest.raises(InputError, match=message):
        read_raw(Path("raw.json"))


def test_dense_retrieval_reranking_and_bertscore_on_real_models():
    chunks, query = (
        ("What a day it is for the market.", "Physicians treat the ill.", "Cats purr."),
        "What is a doctor for?",
    )
    assert bm25(query, chunks)[0] == 0
    assert dense("sentence-transformers/all-MiniLM-L6-v2")(query, chunks)[0] == 1
    assert reranking("cross-encoder/ms-marco-MiniLM-L6-v2", 3)(bm25)(query, chunks)[0] == 1
    same, close, far, blank = bert_scores(
        "distilbert/distilbert-base-uncased", ["a big dog", "a large dog", "tax law", ""], [["a big dog"]] * 4
    )
    assert (same, same > close > far, blank) == (pytest.approx(1), True, 0)


def test_warm_up_and_cosine_decay():
    options = OptimizerSettings(learning_rate=1, warmup_steps=2, decay_steps=6)
    assert [learning_rate_at(step, options) for step in (1, 2, 3, 5, 7, 9)] == pytest.approx([0.5, 1, 1, 0.5, 0, 0])


@pytest.mark.slow
def test_grounded_training_with_dapos_options_needs_no_judge(keyless, standin):
    keyless.environment |= {name: value for name, value in standin.environment().items() if name.startswith("PYTRIO")}
    standin.trio.reply = lambda asked, rng: (
        QUOTED if "Capital 1?" in asked else rng.choice([QUOTED, ABSTAINED + " so" * 100])
    )
    write_jsonl("datasets/grounded/train.jsonl", rows(16)), write_jsonl("val.jsonl", rows(24)[16:])
    dapo = {
        "optimizer__mini_batches": 2,
        "optimizer__warmup_steps": 4,
        "data__replacements": 5,
        "reward__overlong_after": 64,
    }
    arguments = [*train(questions=4, group=6, validation__path="val.jsonl", **dapo), "--config", "grace"]
    assert "optimizer.dual_clip=none" in keyless.run(*arguments, *settings(optimizer__dual_clip=10), status=2).err
    assert "Best checkpoint: step 2" in keyless.run(*arguments).err

    assert [loss["config"] for loss in standin.trio.losses] == [
        {"clip_low_threshold": 0.8, "clip_high_threshold": 1.28}
    ] * 4
    first, second = keyless.metrics()
    assert (first["train/learning_rate"], second["train/learning_rate"]) == pytest.approx((1e-5, 2e-5))
    assert "2e-05" in json.dumps(standin.trio.optimizer_steps[-1])
    assert (first["reward/replaced_groups"] > 0, first["reward/degenerate_group_rate"]) == (True, 0)
    groups = read_jsonl(keyless.run_folder() / "judge.jsonl")
    assert "1" not in [group["id"] for group in groups]
    for answer, total, penalty in zip(
        *(groups[0][key] for key in ("answers", "rewards", "overlong_rewards")), strict=True
    ):
        assert (total - penalty, penalty < 0) == ((0.5, False) if answer == "Telmar" else (pytest.approx(1.5), True))

    keyless.run("eval", "run", "grounded", "--data", "val.jsonl", "--checkpoint", keyless.run_folder())
    (summary,) = Path("outputs/evaluations/grounded").glob("run-step-2-*/summary.json")
    assert json.loads(summary.read_text())["format"]["all"] == 1
    assert '"quote":' in keyless.reported()


def test_hotpotqa_is_downloaded_and_read_as_parquet(hosted, standin):
    context = {"title": ["Orla", "Bread"], "sentences": [["A river.", "It freezes."], ["It rises."]]}
    row = {"id": "a", "question": "Why?", "answer": "ice", "context": context}
    table = pyarrow.Table.from_pylist([row | {"supporting_facts": {"title": ["Orla"], "sent_id": [1]}}])
    pyarrow.parquet.write_table(table, "part.parquet")
    standin.files |= {f"train-0000{n}-of-00002.parquet": Answer(Path("part.parquet").read_bytes()) for n in (0, 1)}
    flags = ["--output", "rows.jsonl", "--insufficient", 0, "--base-url", f"{standin.url}/files"]
    hosted.run("data", "grounded", "hotpotqa:train", *flags)
    assert [row["evidence"] for row in read_jsonl("rows.jsonl")] == [["It freezes."]] * 2


def test_paired_towns_show_each_question_both_ways_and_split_without_a_leak(keyless):
    for name, flags in (("one", ["--limit", 40]), ("other", ["--skip", 40])):
        keyless.run("data", "grounded", "towns", "--paired", "--passages", 2, *flags, "--output", f"{name}.jsonl")
    one, other = read_jsonl("one.jsonl"), read_jsonl("other.jsonl")
    assert [bool(row["evidence"]) for row in one] == [True, False] * 40
    assert [row["query"] for row in one[::2]] == [row["query"] for row in one[1::2]]
    for row in one + other:
        own = [passage for passage in row["passages"] if passage.startswith(row["id"].partition("-")[0] + ":")]
        assert (len(row["passages"]), bool(own)) == (2, bool(row["evidence"]))
    assert not {p for row in one for p in row["passages"]} & {p for row in other for p in row["passages"]}
