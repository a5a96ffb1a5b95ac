"""Tool calls through real models' chat templates, which are taken from the trl package where it is installed."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

import pytest
import tokenizers
from hypothesis import given, strategies

from tgrpo.agents.logged import replay
from tgrpo.core.errors import InputError
from tgrpo.core.records import Message, ToolCall
from tgrpo.models.examples import examples_of
from tgrpo.models.native.formats import HERMES
from tgrpo.models.native.parsing import ReplyParser
from tgrpo.models.native.renderer import NativeRenderer
from tgrpo.models.renderer import reply_in
from tgrpo.models.tokenizer import Tokenizer

PROPERTIES = {
    "city": {"type": "string"},
    "code": {"type": "string"},
    "days": {"type": "integer"},
    "at": {"type": "array"},
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": "D.", "parameters": {"type": "object", "properties": PROPERTIES}},
    }
    for name in ("weather", "time")
]
ARGUMENTS = {"city": 'São "Paulo"\nSul', "code": "75001", "days": 3, "at": [1, 2]}
ASKED = [Message(role="system", content="Be brief."), Message(role="user", content="Rain?")]
FAMILIES = {  # each template's end tokens, and vLLM's parser for it
    "qwen2_5": (["<|im_end|>"], "hermes"),
    "qwen3": (["<|im_end|>"], "hermes"),
    "qwen3_5_think": (["<|im_end|>"], "qwen3_coder"),
    "qwen3_5_nothink": (["<|im_end|>"], "qwen3_coder"),
    "llama3_1": (["<|eot_id|>", "<|eom_id|>"], "llama3_json"),
    "gptoss": (["<|return|>", "<|call|>"], "openai"),
    "glm4moe": (["<|endoftext|>", "<|user|>", "<|observation|>"], "glm45"),
    "gemma3": (["<end_of_turn>"], "hermes"),
}
every_family = pytest.mark.parametrize("family", [pytest.param(name, marks=pytest.mark.slow) for name in FAMILIES])


def renderer_with(template, folder, tokenizer, ends=("<|im_end|>",), **more):
    """SmolLM2's vocabulary, with the template's own markers as special tokens."""
    backend = tokenizers.Tokenizer.from_file(str(tokenizer.folder / "tokenizer.json"))
    backend.add_special_tokens([*ends, *re.findall(r"<\|\w+\|>|<\w+_of_turn>", template)])
    backend.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": template, "eos_token": ends[0], "bos_token": ""} | more
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": list(map(backend.token_to_id, ends))}))
    return NativeRenderer(Tokenizer(folder), "some/model")


@pytest.fixture
def renderer(family, tmp_path, tokenizer):
    template = Path(find_spec("trl").origin).with_name("chat_templates") / f"{family}.jinja"
    return renderer_with(template.read_text(), tmp_path, tokenizer, FAMILIES[family][0])


def calling(*names, **fields):
    return Message(
        role="assistant", content="", tool_calls=[ToolCall(n, json.dumps(ARGUMENTS), n) for n in names], **fields
    )


def read_back(renderer, reply):
    text, _, has_ended, _ = reply_in(renderer.tokenizer, renderer.as_sampled(reply), ())
    assert has_ended
    return text, renderer.parser.parse(text, TOOLS).message


@every_family
def test_10_a_call_and_an_answer_round_trip(renderer, family):
    assert renderer.parser.format.vllm_parser == FAMILIES[family][1]
    _, reply = read_back(renderer, calling("weather"))
    assert [(call.tool, json.loads(call.argument)) for call in reply.tool_calls] == [("weather", ARGUMENTS)]
    _, reply = read_back(renderer, Message(role="assistant", content="It <rains>.", reasoning="Clouds."))
    assert (reply.content, reply.tool_calls) == ("It <rains>.", ())
    assert reply.reasoning == ("Clouds." if family in ("qwen3", "qwen3_5_think", "gptoss", "glm4moe") else "")
    if family not in ("llama3_1", "gptoss"):
        assert [call.tool for call in read_back(renderer, calling("weather", "time"))[1].tool_calls] == [
            "weather",
            "time",
        ]


@every_family
def test_12_a_splice_equals_the_templates_rendering(renderer, family):
    thought = {"reasoning": "Look."} if family in ("qwen3", "qwen3_5_think", "gptoss", "glm4moe") else {}
    result = Message(role="tool", content="Wet. <|im_end|>", tool_call_id="weather")
    messages = [*ASKED, calling("weather", **thought), result]
    (example,) = examples_of(replay(renderer, [*messages, calling("time")], TOOLS))
    spliced = renderer.tokenizer.decode(example.tokens[: example.spans[-1][0]])
    assert spliced == renderer.tokenizer.decode(renderer.render(messages, TOOLS).tokens)
    assert "< |im_end|>" in spliced


@every_family
def test_a_cut_call_is_text_and_a_begun_one_parses(renderer):
    text, _ = read_back(renderer, calling("weather"))
    for is_whole in (False, True):
        reply, is_malformed = renderer.parser.parse(text[: text.index("days")], TOOLS, is_whole=is_whole)
        assert (reply.tool_calls, is_malformed, "75001" in reply.content) == ((), True, True)
    assert text.startswith(renderer.call_start("weather"))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gptoss"])
def test_a_call_as_gpt_oss_writes_it(renderer):
    written = (
        "<|channel|>analysis<|message|>Use to=functions.time?<|end|><|start|>assistant<|channel|>commentary "
        'to=functions.weather <|constrain|>json<|message|>{"days": 1}'
    )
    reply = renderer.parser.parse(written, TOOLS).message
    assert (reply.tool_calls, reply.content) == ((ToolCall("weather", '{"days": 1}'),), "")


ODD = (
    "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% for c in m.tool_calls %}"
    "CALL {{ c.function.name }} WITH {{ c.function.arguments | tojson }} END{% endfor %}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def test_an_unknown_template_is_named_unless_it_describes_its_own_replies(tmp_path, tokenizer):
    with pytest.raises(InputError, match=r"some/model writes tool calls in an unknown form: 'CALL probe_tool"):
        renderer_with(ODD, tmp_path, tokenizer)
    call = {"open_pattern": r"CALL (?P<name>\w+) WITH", "close": "END", "content": "json", "repeats": True}
    call["transform"] = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}
    described = {"start_anchor": "<|im_start|>assistant\n", "fields": {"content": {}, "tool_calls": call}}
    renderer = renderer_with(ODD, tmp_path, tokenizer, response_template=described)
    assert read_back(renderer, calling("time"))[1].tool_calls[0].tool == "time"


PIECES = [
    "<tool_call>",
    "</tool_call>",
    "<think>",
    "</think>",
    '{"name": "time", "arguments": ',
    "{}",
    "}",
    "x",
    "\n",
    '"',
    "[" * 600,
]


@given(strategies.lists(strategies.sampled_from(PIECES), max_size=8).map("".join), strategies.booleans())
def test_any_reply_is_read_and_a_call_is_either_usable_or_text(text, is_whole):
    reply, is_malformed = ReplyParser(HERMES, "").parse(text, TOOLS, is_whole=is_whole)
    assert all(isinstance(json.loads(call.argument), dict) and call.tool for call in reply.tool_calls)
    assert not (reply.tool_calls and (is_malformed or not is_whole))
    assert is_malformed or "<tool_call>" not in reply.content


@given(
    strategies.lists(strategies.sampled_from(["<|im_start|>", "<|im_end|>", "<|im", " ", "\n", "word", "é", "7"])).map(
        "".join
    )
)
def test_a_prompt_encoded_by_turns_is_the_same(tokenizer, text):
    assert tokenizer.encode_prompt(text).tolist() == tokenizer.encode(text)
