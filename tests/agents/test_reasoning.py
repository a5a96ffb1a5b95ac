"""An answer that speaks of reasoning tags stays whole, and real reasoning is left out."""

import pytest

from tgrpo.agents.tasks.chat import CHAT
from tgrpo.core.records import Message
from tgrpo.rewards.trl.completions import GroupFinder, samples_from

MENTIONS = [
    "Qwen ends its reasoning with </think> and then answers.",
    "Split the output at `</think>`.\n\nThen strip it.",
    "It writes <think>a plan</think> first.",
    "The tag is </think>.",
    "Like this:\n```\nplan\n</think>\nanswer\n```",
    "Mistral has [/THINK] and Kimi has ◁/think▷ for that.",
    "Look for <|channel|>analysis<|message|> in the log.",
]


def sampled(text, opening=""):
    return CHAT.read([Message(role="assistant", content=text)], opening).answer


def from_a_trainer(text, prompt="Why?"):
    samples = samples_from([prompt], [text], {})
    ((_, row),) = GroupFinder(1).rows(samples, may_be_a_slice=False)
    return row["answers"][0]


@pytest.mark.parametrize("answer", MENTIONS)
def test_an_answer_that_mentions_a_tag_is_whole(answer):
    assert sampled(answer) == sampled(answer, "<think>\n\n</think>\n\n") == sampled(answer, "</think>") == answer
    assert (
        sampled(f"Hm.</think>{answer}", "<think>\n") == from_a_trainer(f"hm </think> {answer}", "<think>\n") == answer
    )
    for reasoning in ("", "<think>Is `</think>` meant?</think>", "Hm.\n</think>\n\n", "[THINK]Hm.[/THINK]"):
        assert CHAT.read_transcript(reasoning + answer).answer == from_a_trainer(reasoning + answer) == answer


@pytest.mark.parametrize(
    "reasoning",
    [
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>",
        "<|channel|>final<|message|>",
        "analysisHm.assistantfinal",
        "Hm.</seed:think>",
        "<think></think><think>Hm.</think>",
    ],
)
def test_reasoning_is_left_out(reasoning):
    assert sampled(f"{reasoning}Ice.") == "Ice."


def test_reasoning_that_never_ends_leaves_no_answer():
    assert sampled("Hm, so", "<think>\n") == sampled("<|channel|>analysis<|message|>Hm") == ""
    assert from_a_trainer("Hm, so", "Why?<think>\n") == ""
