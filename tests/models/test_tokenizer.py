"""Tokenizers and chat templates as real models ship them."""

import json
import shutil
from pathlib import Path

import pytest
import tokenizers

from tests.agents.test_agent import ANSWER, CALL, Script, trained
from tgrpo.agents.tasks.chat import CHAT
from tgrpo.core.errors import InputError
from tgrpo.core.records import Message
from tgrpo.models.tokenizer import Tokenizer, load_tokenizer

pytestmark = pytest.mark.anyio
ASKED = [Message(role="user", content="Why?")]
TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\nCONTENT<|im_end|>\n{% endfor %}"
PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
PLAIN = TURNS.replace("CONTENT", "{{ m.content }}") + PROMPT
PARTS = TURNS.replace("CONTENT", "{% for part in m.content %}{{ part['text'] }}{% endfor %}") + PROMPT
SWITCHED = PLAIN + "{{ '<think>\n' if enable_thinking else '<think>\n\n</think>\n\n' }}"


@pytest.fixture
def model(tokenizer_folder, tmp_path):
    shutil.copy(tokenizer_folder / "tokenizer.json", tmp_path)

    def with_files(template=None, eos_token="<|im_end|>", **files):
        files["tokenizer_config"] = {"eos_token": eos_token, "chat_template": template}
        for name, content in files.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(content))
        return Tokenizer(tmp_path)

    return with_files


async def test_what_a_sampler_writes_after_the_end_token_is_neither_read_nor_trained(tokenizer):
    rollout = await Script(tokenizer, CALL, f"{ANSWER}\n<|im_start|>user\nMore{CALL}").run()
    assert (rollout.entry.answer, rollout.entry.format, rollout.entry.calls) == ("yes", "ok", 1)
    assert trained(rollout) == tokenizer.encode(CALL) + tokenizer.encode(ANSWER)
    assert len(rollout.calls[-1].logprobs) == len(rollout.calls[-1].sampled)


def test_end_tokens_come_from_every_config_and_from_the_template(model):
    assert model(PLAIN, "<|endoftext|>").end_tokens == {0, 2}
    files = {
        "config": {"eos_token_id": 3, "text_config": {"eos_token_id": 0}},
        "generation_config": {"eos_token_id": [4]},
    }
    assert model(PLAIN, **files).end_tokens == {0, 2, 3, 4}


async def test_thinking_is_on_for_a_task_that_asks_for_it_and_can_be_turned_off(model):
    switched = model(SWITCHED)
    thinking = switched.with_options({}, thinks=True)
    assert (await Script(thinking, CALL.removeprefix("<think>"), ANSWER).run()).entry.format == "ok"
    assert switched.with_options({}, thinks=False).render("", ASKED).endswith("</think>\n\n")

    off = switched.with_options({"enable_thinking": False}, thinks=True)
    entry = (await Script(off, CALL.partition("</think>")[2], ANSWER.partition("</think>")[2]).run()).entry
    assert (entry.answer, entry.format) == ("yes", "ok")


def test_a_model_without_a_template_keeps_its_bos(model, tmp_path):
    from transformers import PreTrainedTokenizerFast

    backend = tokenizers.Tokenizer.from_file(file := str(tmp_path / "tokenizer.json"))
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        "<|im_start|> $A", special_tokens=[("<|im_start|>", 1)]
    )
    backend.save(file)
    ours = model()
    assert (
        ours.encode(ours.render("", ASKED))
        == PreTrainedTokenizerFast(tokenizer_file=file)("User: Why?\n\nAssistant:")["input_ids"]
    )


def test_a_template_in_its_own_file_or_one_that_wants_parts_gives_the_same_prompt(model):
    expected = model(PLAIN).render("Be brief.", ASKED)
    assert model(PARTS).render("Be brief.", ASKED) == expected
    assert model(chat_template={"chat_template": PLAIN}).render("Be brief.", ASKED) == expected


@pytest.mark.parametrize("on_system", ["{{ raise_exception('no') }}", ""])
def test_a_system_prompt_that_the_template_refuses_or_drops_joins_the_question(model, on_system):
    each = "{% if m.role == 'system' %}" + on_system + "{% else %}{{ m.content }}{% endif %}"
    template = "{% for m in messages %}" + each + "{% endfor %}"
    assert model(template).render("Be brief.", ASKED) == "Be brief.\n\nWhy?"


def test_a_template_that_loses_the_question_is_refused(model):
    with pytest.raises(InputError, match="leaves the question out"):
        model(TURNS.replace("CONTENT", "{{ m.body }}"))


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>X", "X"),
        ("<|channel|>analysis<|message|>Hm.", ""),
        ("[THINK]Hm.[/THINK]X", "X"),
        ("<|channel>thought\nHm.<channel|>X", "X"),
    ],
)
async def test_a_judge_never_reads_a_reasoning_channel(tokenizer, response, answer):
    assert (await Script(tokenizer, f"{response}<|im_end|>", task=CHAT).run()).entry.answer == answer
    assert CHAT.read_transcript(f"{response}<|return|>").answer == answer


@pytest.mark.parametrize("template", [PLAIN, None])
def test_a_tokenizer_in_the_hubs_cache_loads_offline(model, tmp_path, monkeypatch, template):
    expected, repository = model(template) if template else model(), tmp_path / "hub/models--someone--model"
    (snapshot := repository / "snapshots" / ("a" * 40)).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)
    for file in filter(Path.is_file, expected.folder.iterdir()):
        shutil.copy(file, snapshot)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    loaded = load_tokenizer.__wrapped__("someone/model")
    assert (loaded.folder, loaded.render("", ASKED)) == (snapshot, expected.render("", ASKED))
