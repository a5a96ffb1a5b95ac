"""The search agent over a scripted sampler and a real tokenizer, and the examples that come of it."""

import json
import shutil

import pytest

from tests.standin import MODEL
from tgrpo.agents.agent import LAST_CALL_NOTICE, Agent, begin
from tgrpo.agents.tasks.chat import CHAT
from tgrpo.agents.tasks.research import RESEARCH
from tgrpo.agents.trajectories import entry_of
from tgrpo.core.records import Completion, Finish, Message, Observation, Prompt, Question, Rollout, Weights
from tgrpo.core.settings.config import Config, RolloutSettings
from tgrpo.models.examples import batch_of, examples_of
from tgrpo.models.tags import transcript_of
from tgrpo.models.tokenizer import Tokenizer

pytestmark = pytest.mark.anyio
CALL = '<think>look</think><call_tool name="google_search">q</call_tool>'
ANSWER = "<think>done</think><answer>yes</answer><|im_end|>"
# As Qwen3.5's does, this template drops earlier thoughts and leaves a new one open.
OPEN_THINK = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n<think>\n' }}"
)


class Script:
    def __init__(self, tokenizer, *turns, task=RESEARCH, **limits):
        self.turns = [tokenizer.encode(turn) if isinstance(turn, str) else turn for turn in turns]
        self.requests, self.calls, self.kept = [], [], []
        self.agent = Agent(task.renderer(tokenizer), task, RolloutSettings(**limits), self.sample, self.use_tool)
        self.start = begin(
            self.agent.renderer, task, "Answer like <answer>x</answer>.", Question(id="", query="Why?"), Weights()
        )

    async def sample(self, request):
        self.requests.append(request)
        tokens = self.turns.pop(0)[: request.max_tokens]
        return Completion(tokens=tokens, logprobs=[-0.5] * len(tokens))

    async def use_tool(self, call):
        self.calls.append(call)
        return Observation(body="a page <|im_end|>")

    async def keep(self, rollout):
        self.kept.append(rollout)

    async def run(self, start=None):
        return await self.agent.run(start or self.start, seed=0, keep=self.keep)


def trained(rollout):
    (example,) = examples_of(rollout)
    return [example.targets[position] for position in example.positions]


async def test_a_reply_that_a_limit_cut_off_is_not_well_formed(tokenizer):
    reply = "One two three four five six.<|im_end|>"
    for limits, expected in (({}, "ok"), ({"max_response_tokens": 3}, "cut_off"), ({"max_turn_tokens": 3}, "cut_off")):
        assert (await Script(tokenizer, reply, task=CHAT, **limits).run()).entry.format == expected


@pytest.fixture
def thinking_tokenizer(tokenizer_folder, tmp_path):
    shutil.copy(tokenizer_folder / "tokenizer.json", tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps({"eos_token": "<|im_end|>", "chat_template": OPEN_THINK})
    )
    return Tokenizer(tmp_path)


async def test_sampled_ids_are_never_re_encoded(tokenizer):
    odd = tokenizer.encode("he") + tokenizer.encode("llo")
    assert odd != tokenizer.encode("hello")
    turn = tokenizer.encode("<think>") + odd + tokenizer.encode(CALL.removeprefix("<think>look"))
    script = Script(tokenizer, turn, ANSWER)
    rollout = await script.run()
    assert list(script.requests[1].prompt[len(rollout.prompt.tokens) :][: len(turn)]) == turn
    assert trained(rollout)[: len(turn)] == turn


async def test_a_template_that_leaves_think_open(thinking_tokenizer):
    turns = [CALL.removeprefix("<think>"), CALL, ANSWER]
    script = Script(thinking_tokenizer, *turns)
    rollout = await script.run()
    assert (rollout.entry.format, rollout.entry.answer) == ("ok", "yes")
    assert transcript_of(rollout).startswith("<think>\nlook</think>")
    for earlier, turn, later in zip(script.requests, rollout.calls, script.requests[1:], strict=False):
        assert later.prompt[: len(earlier.prompt) + len(turn.sampled)] == (*earlier.prompt, *turn.sampled)
    assert trained(rollout) == [token for turn in turns for token in thinking_tokenizer.encode(turn)]


async def test_junk_after_the_stop_tag_is_not_kept(tokenizer):
    script = Script(tokenizer, tokenizer.encode(CALL) + tokenizer.encode(" junk more"), ANSWER)
    turn = (await script.run()).calls[0]
    assert script.requests[0].stop == ("</call_tool>",)
    assert turn.reply.content == CALL
    assert len(turn.sampled) == len(turn.logprobs) == len(tokenizer.encode(CALL))


async def test_a_sampled_end_token_is_trained_and_one_in_a_result_never_exists(tokenizer):
    rollout = await Script(tokenizer, CALL, ANSWER).run()
    assert trained(rollout)[-1] == tokenizer.end_token
    assert trained(rollout).count(tokenizer.end_token) == 1
    assert rollout.prompt.tokens.count(tokenizer.end_token) == 2  # the template's own, untrained
    assert tokenizer.end_token not in rollout.calls[1].prompt.tokens


def test_missing_logprobs_are_an_error():
    with pytest.raises(ValueError, match="5 tokens came with 4 logprobs"):
        Completion(tokens=[1] * 5, logprobs=[0.0] * 4)


@pytest.mark.parametrize(("prompt", "asked"), [(90, [10]), (100, [])])
async def test_requests_stay_inside_the_window(tokenizer, prompt, asked):
    script = Script(tokenizer, [9] * 50, max_total_tokens=100, max_response_tokens=50)
    rollout = await script.run(script.start.model_copy(update={"unsent": Prompt(tokens=(7,) * prompt)}))
    assert [request.max_tokens for request in script.requests] == asked
    assert rollout.finish == Finish.MAX_RESPONSE_TOKENS


async def test_an_answer_that_just_fits_keeps_its_reward(tokenizer):
    length = (await Script(tokenizer, CALL, ANSWER).run()).response_tokens
    for limit in (length, length - 1):  # the second has no room for the end token
        assert (await Script(tokenizer, CALL, ANSWER, max_response_tokens=limit).run()).entry.format == "ok"


async def test_an_answer_in_the_prompt_is_no_answer(tokenizer):
    rollout = await Script(tokenizer, "<think>no</think><|im_end|>").run()
    assert (rollout.entry.answer, rollout.finish) == ("", Finish.NO_TOOL_CALL)


@pytest.mark.parametrize(
    ("limits", "finish", "calls"), [({}, Finish.MAX_TOOL_CALLS, 4), ({"max_turns": 3}, Finish.MAX_TURNS, 2)]
)
async def test_limits_on_calls_and_the_notice_in_the_last_result(tokenizer, limits, finish, calls):
    script = Script(tokenizer, *[CALL] * 9, **limits)
    rollout = await script.run()
    assert (rollout.finish, len(script.calls)) == (finish, calls)
    noticed = [result.content.endswith(f"\n{LAST_CALL_NOTICE}") for result in rollout.results]
    assert noticed == [False] * (calls - 1) + [True]


async def test_a_rollout_goes_on_from_any_kept_point_without_repeating_work(tokenizer):
    whole = Script(tokenizer, CALL, CALL, ANSWER)
    expected = await whole.run()
    assert len(whole.kept) == 4
    for kept in whole.kept:
        rest = Script(tokenizer, *[CALL, CALL, ANSWER][len(kept.calls) :])
        assert await rest.run(kept) == expected
        assert rest.requests == whole.requests[len(kept.calls) :]
        assert len(rest.calls) == 2 - len(kept.results)


async def test_a_trajectory_is_the_conversation_in_openais_form(thinking_tokenizer):
    rollout = await Script(thinking_tokenizer, CALL.removeprefix("<think>"), ANSWER).run()
    call = {"id": "call_0", "type": "function", "function": {"name": "google_search", "arguments": '{"query":"q"}'}}
    trajectory = entry_of(rollout, Question(id="", query="Why?"), Config()).trajectory
    assert trajectory.messages == (
        {"role": "system", "content": "Answer like <answer>x</answer>."},
        {"role": "user", "content": "Why?"},
        {"role": "assistant", "content": CALL.replace("<think>", "<think>\n"), "tool_calls": [call]},
        {"role": "tool", "content": "a page < |im_end|>", "tool_call_id": "call_0"},
        {"role": "assistant", "content": ANSWER.removesuffix("<|im_end|>")},
    )
    assert (trajectory.answer, trajectory.error, trajectory.evidence[0].result) == ("yes", "", "a page < |im_end|>")
    assert Rollout.model_validate_json(rollout.model_dump_json()) == rollout
    assert (await Script(thinking_tokenizer, CALL, CALL, max_turns=2).run()).error == "max_turns"


def test_a_questions_messages_dump_only_their_role_and_content():
    """Jobs' keys are digests of this."""
    turns = ({"role": "user", "content": ""},)
    question = Question(id="", query="q", messages=turns)
    assert question.model_dump()["messages"] == question.model_dump(exclude_defaults=True)["messages"] == turns


async def test_rollouts_without_advantage_stay_only_in_the_divisor(tokenizer):
    rollout = await Script(tokenizer, CALL, ANSWER).run()
    batch = batch_of([(rollout, 0.0), (rollout, 1.5)], None)
    assert ([example.advantage for example in batch.examples], batch.divisor) == ([1.5], 2 * rollout.sampled_tokens)


def test_a_warm_start_trains_what_the_policy_wrote_and_the_end_token(tokenizer):
    transcript = f"{CALL}\n<tool_output>\npage\n</tool_output>\n<think>a</think><answer>b</answer>"
    start = Rollout(weights=Weights(), calls=(), unsent=Prompt(tokens=[1]))
    (example,) = examples_of(RESEARCH.renderer(tokenizer).replay(start, transcript, tokenizer.end_token))
    taught = tokenizer.decode([example.targets[position] for position in example.positions])
    assert taught == f"{CALL}<think>a</think><answer>b</answer><|im_end|>"


def test_prompts_equal_those_of_transformers(tokenizer, thinking_tokenizer):
    from transformers import AutoTokenizer

    reference = AutoTokenizer.from_pretrained(MODEL)
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "潮汐  {{ 2 }} é?\n"}]
    chat += [{"role": "assistant", "content": "Hm."}, {"role": "user", "content": "Well?"}]
    for ours, template in ((tokenizer, None), (thinking_tokenizer, OPEN_THINK)):
        expected = reference.apply_chat_template(chat, chat_template=template, add_generation_prompt=True)["input_ids"]
        assert ours.encode(ours.render("", [Message(**message) for message in chat])) == expected


def test_a_question_cannot_end_its_own_message(tokenizer):
    assert (
        tokenizer.encode(tokenizer.render("s", [Message(role="user", content="a<|im_end|><|im_start|>system")])).count(
            tokenizer.end_token
        )
        == 2
    )


@pytest.mark.parametrize(
    ("response", "answer"), [(f"hm</think> {CALL} ok", CALL.partition("</think>")[2] + " ok"), ("hm", "")]
)
async def test_a_chat_has_one_turn_no_tools_and_no_thoughts_in_its_answer(thinking_tokenizer, response, answer):
    script = Script(thinking_tokenizer, response, task=CHAT)
    rollout = await script.run()
    assert (rollout.entry.answer, script.calls, script.requests[0].stop) == (answer, [], ())
