"""What a chat judge's server may send: each reply is a verdict, a wait, a changed request, a lost item or a stop."""

import re

import pytest

from tests.conftest import BETTER, QUESTION, WORSE
from tests.standin import Answer
from tests.standin.judges import chat_reply
from tgrpo.core.errors import Fault, ServiceError, TooLong
from tgrpo.core.settings.config import JudgeSettings
from tgrpo.core.settings.environment import Environment
from tgrpo.core.settings.loading import build_config, set_layer
from tgrpo.models.chat.replies import read_completion, read_response
from tgrpo.models.chat.requests import ChatModel
from tgrpo.models.chat.thinking import how_to_think_less
from tgrpo.rewards.judges import chat
from tgrpo.runtime.http import Endpoint, Reply

pytestmark = pytest.mark.anyio
VERDICT = '{"winners": [1]}'
REPORT = "The river freezes over in March, and so the ferry stops. " * 500


def with_message(finish="stop", **message):
    return {"choices": [{"finish_reason": finish, "message": message}]}


def error(message, status=400, **fields):
    return Answer({"error": {"message": message, **fields}}, status)


def configured(assignments):
    return build_config([set_layer(["run.name=r", *assignments])], Environment())


async def failure_of(judge, first=WORSE, second=BETTER):
    with pytest.raises(ServiceError) as raised:
        await judge.compare(QUESTION, first, second)
    return raised.value


@pytest.mark.parametrize(
    "body",
    [
        with_message(
            content=[
                {"type": "thinking", "thinking": [{"text": '{"winners": [2]}'}]},
                {"type": "text", "text": VERDICT},
            ]
        ),
        with_message(content=[{"type": "reasoning", "text": '{"winners": [2]}'}, {"type": "text", "text": VERDICT}]),
        with_message(content=VERDICT, reasoning_content='{"winners": [2]}'),
        with_message(content=None, reasoning=f"The first names the ice. {VERDICT}"),
        with_message(finish=None, content=VERDICT) | {"error": None},
    ],
)
async def test_a_usable_reply_is_paid_for_once(standin, judge, meter, body):
    standin.world.script["judge"].append(Answer(body))
    assert ((await judge("chat").compare(QUESTION, WORSE, BETTER)).winner, meter.usage["judge"].calls) == (0, 1)


@pytest.mark.parametrize(
    "body",
    [
        chat_reply('<think>A guess is {"winners": [1]}, but', finish="error"),
        *(chat_reply(VERDICT, finish=reason) for reason in ("error", "abort", "insufficient_system_resource")),
        {"choices": [{"message": {"content": VERDICT}, "error": {"code": 502, "message": "Provider disconnected"}}]},
        with_message(content="", reasoning_content=f"A guess is {VERDICT}, but"),
        {"error": {"code": 502, "message": "The model is down"}},
        {"error": {"code": 429, "message": "Rate limited upstream"}},
        "<html>Please wait</html>",
    ],
)
async def test_a_reply_that_failed_is_no_verdict_and_is_asked_for_again(standin, judge, body):
    standin.world.script["judge"].append(Answer(body))
    assert (await judge("chat").compare(QUESTION, WORSE, BETTER)).winner == 1


@pytest.mark.parametrize(
    ("body", "fault", "advice"),
    [
        (
            chat_reply(VERDICT, finish="length"),
            Fault.MISCONFIGURED,
            ("judge.max_output_tokens", "judge.extra_body.thinking"),
        ),
        (chat_reply(VERDICT, prompt_tokens=2050), Fault.MISCONFIGURED, ("2050", "Widen it")),
        (chat_reply(VERDICT, prompt_tokens=8192), Fault.MISCONFIGURED, ("8192", "Widen it")),
        (chat_reply(VERDICT, prompt_tokens=3000), Fault.MISCONFIGURED, ("3000", "Widen it")),
        (chat_reply(VERDICT, finish="content_filter"), Fault.REJECTED, ("declined",)),
        (with_message(content=None, refusal="I cannot help."), Fault.REJECTED, ("declined",)),
    ],
)
async def test_a_request_that_would_fail_the_same_way_is_sent_once(standin, judge, body, fault, advice):
    standin.world.intercept["judge"] = lambda _: Answer(body)
    failure = await failure_of(judge("chat"), REPORT, REPORT + "Ice.")
    assert (failure.fault, len(standin.world.requests["judge"])) == (fault, 1)
    assert all(words in str(failure) for words in advice)


@pytest.mark.parametrize(
    "filler",
    ["-" * 12_000, " " * 12_000, "=-" * 6000, "a" * 12_000, ". " * 6000, "哈" * 4000],
    ids=lambda text: text[:2],
)
@pytest.mark.parametrize("counted", [508, 700])
async def test_text_that_takes_few_tokens_is_no_sign_of_a_small_window(standin, judge, filler, counted):
    standin.world.script["judge"].append(Answer(chat_reply(VERDICT, prompt_tokens=counted)))
    assert (await judge("chat").compare(QUESTION, BETTER, WORSE + filler)).winner == 0


@pytest.mark.parametrize(
    ("usage", "billed"),
    [
        ({"completion_tokens": 1, "total_tokens": 103}, (9, 94)),
        ({"total_tokens": 103}, (9, 94)),
        ({"completion_tokens": 1, "total_tokens": 103, "completion_tokens_details": {"reasoning_tokens": 93}}, (9, 94)),
        (
            {"completion_tokens": 94, "total_tokens": 103, "completion_tokens_details": {"reasoning_tokens": 93}},
            (9, 94),
        ),
        ({"completion_tokens": 94, "completion_tokens_details": {"reasoning_tokens": 93}}, (9, 94)),
        ({"completion_tokens": 1, "reasoning_tokens": 93}, (9, 94)),
        ({"completion_tokens": 1, "total_tokens": 110, "cache_read_input_tokens": 100}, (109, 1)),
        ({"completion_tokens": 1, "total_tokens": 10, "cache_read_input_tokens": 100}, (109, 1)),
        ({"completion_tokens": 1, "total_tokens": 15, "prompt_tokens_details": {"cached_tokens": 5}}, (9, 6)),
    ],
)
def test_thinking_is_billed_once_as_output(usage, billed):
    usage = {"prompt_tokens": 9} | usage
    renamed = {name.replace("prompt", "input").replace("completion", "output"): usage[name] for name in usage}
    for reply in (read_completion({"usage": usage}), read_response({"usage": renamed})):
        assert (reply.usage.input_tokens, reply.usage.output_tokens) == billed


@pytest.mark.parametrize(
    ("url", "model", "field"),
    [
        ("https://api.openai.com/v1", "gpt-5-mini", "reasoning_effort=low"),
        ("https://api.openai.com/v1", "o4-mini", "reasoning_effort=low"),
        ("https://api.openai.com/v1", "gpt-4.1", None),
        ("https://api.openai.com/v1/responses", "gpt-5", "reasoning.effort=low"),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "gemini-2.5-pro", "reasoning_effort=low"),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "gemini-2.5-flash", "reasoning_effort=none"),
        ("https://api.deepseek.com", "deepseek-flash", "thinking.type=disabled"),
        ("https://openrouter.ai/api/v1", "openai/gpt-5", "reasoning.effort=low"),
        ("http://localhost:11434/v1", "qwen3", "reasoning_effort=none"),
        ("http://localhost:11434/v1", "gpt-oss:20b", "reasoning_effort=low"),
    ],
)
@pytest.mark.parametrize("section", ["judge", "evaluator", "teacher", "rubrics"])
def test_advice_on_thinking_fits_the_vendor_and_is_given_once(url, model, field, section):
    advised = re.findall(r"--set (\S+)\.$", how_to_think_less(ChatModel(url, model), section, set()))
    assert advised == ([f"{section}.extra_body.{field}"] if field else [])
    extra = getattr(configured(advised), section).extra_body
    assert how_to_think_less(ChatModel(url, model, extra_body=extra), section, set()) == ""


async def test_a_cut_off_judge_gives_a_verdict_once_the_advice_is_followed(standin, environment, meter):
    def like_openai(request):
        if "thinking" in request.json:
            return error("Unrecognized request argument supplied: thinking")
        return request.json.get("reasoning_effort") != "low" and Answer(chat_reply("", finish="length"))

    def judge_with(given):
        return chat.build(configured(["judge.backend=openai", "judge.model=gpt-5", *given]).judge, environment())

    standin.world.intercept["judge"], given = like_openai, ["judge.extra_body.thinking.type=disabled"]
    for _ in range(2):
        given += re.findall(r"--set (\S+)\.(?: |$)", str(await failure_of(judge_with(given))))
    assert (await judge_with(given).compare(QUESTION, WORSE, BETTER)).winner == 1


async def test_tokens_that_came_from_a_cache_count_as_read(standin, judge):
    body = chat_reply(VERDICT, prompt_tokens=600)
    body["usage"]["cache_read_input_tokens"] = 13_000
    standin.world.script["judge"].append(Answer(body))
    assert (await judge("chat").compare(QUESTION, REPORT, REPORT + "Ice.")).winner == 0


@pytest.mark.parametrize(
    ("status", "body", "meaning"),
    [
        (400, '{"error": {"message": "Your credit balance is too low to access the API"}}', "balance"),
        (429, '{"error": {"code": "insufficient_quota", "message": "You exceeded your current quota"}}', "balance"),
        (429, '{"error": {"code": "1113", "message": "Your account is in arrears"}}', "balance"),
        (400, '{"error": {"code": "Arrearage", "message": "Access denied"}}', "balance"),
        (403, '{"error": {"code": "insufficient_user_quota"}}', "balance"),
        (200, '{"error": {"code": 402, "message": "Add more"}}', "balance"),
        (200, '{"base_resp": {"status_code": 1008, "status_msg": "insufficient balance"}}', "balance"),
        (402, '{"error": {"metadata": {"limit_source": "openrouter_in_flight_budget"}}}', Fault.THROTTLED),
        (429, '[{"error": {"code": 429, "message": "You exceeded your current quota"}}]', Fault.THROTTLED),
        (200, '{"error": {"code": "429"}}', Fault.THROTTLED),
        (200, '{"error": {"type": "rate_limit_error"}}', Fault.THROTTLED),
        (200, '{"error": "overloaded"}', Fault.TRANSIENT),
        (200, '{"error": {"code": 401}}', Fault.FATAL),
        (400, '[{"error": {"message": "API key not valid. Please pass a valid API key."}}]', Fault.FATAL),
        (400, '{"error": {"message": "gpt-9 is not a valid model ID"}}', Fault.FATAL),
        (403, '{"error": {"message": "Forbidden"}}', Fault.FATAL),
        (
            403,
            '{"error": {"message": "Your input was flagged", "metadata": {"flagged_input": "insufficient funds"}}}',
            Fault.REJECTED,
        ),
        (422, '{"detail": [{"msg": "Field required", "input": "The credit balance is too low"}]}', Fault.REJECTED),
        (400, '{"error": {"message": "the request exceeds the available context size"}}', "length"),
        (400, '{"object": "error", "message": "This model\'s maximum context length is 4096 tokens"}', "length"),
        (429, '{"error": {"message": "Request too large for gpt-4.1 on tokens per min"}}', "length"),
    ],
)
def test_the_table_of_errors(status, body, meaning):
    with pytest.raises(ServiceError) as raised:
        Endpoint("The judge", settings="its key", headers={}, timeout=1).check(Reply(status, {}, body))
    assert raised.value.fault is {"balance": Fault.FATAL, "length": Fault.REJECTED}.get(meaning, meaning)
    assert ("top it up" in str(raised.value), isinstance(raised.value, TooLong)) == (
        meaning == "balance",
        meaning == "length",
    )


@pytest.mark.parametrize(
    "words", ["no system role", "System role not supported", "Developer instruction is not enabled"]
)
async def test_the_system_text_is_folded_in_for_a_server_without_that_role(standin, judge, words):
    standin.world.intercept["judge"] = lambda request: len(request.json["messages"]) > 1 and error(words)
    folding = judge("chat")
    assert [(await folding.compare(QUESTION, WORSE, BETTER)).winner for _ in range(2)] == [1, 1]
    first, *later = (request.json["messages"] for request in standin.world.requests["judge"])
    assert later == [[{"role": "user", "content": "\n\n".join(message["content"] for message in first)}]] * 2


async def test_thinking_is_turned_off_for_a_server_that_insists(standin, judge):
    insisting = error("parameter.enable_thinking must be set to false for non-streaming calls")
    standin.world.intercept["judge"] = lambda request: request.json.get("enable_thinking") is not False and insisting
    assert (await judge("chat").compare(QUESTION, WORSE, BETTER)).winner == 1


async def test_extra_fields_win_over_ours_and_are_never_resent_unchanged(standin, environment, meter):
    extra = {"enable_thinking": True, "temperature": None, "provider": {"order": ["A"]}}
    settings = JudgeSettings(backend="openai", model="m", max_input_tokens=9000, extra_body=extra)
    standin.world.intercept["judge"] = lambda _: error("parameter.enable_thinking must be set to false")
    assert "judge.extra_body" in str(await failure_of(chat.build(settings, environment())))
    (body,) = (request.json for request in standin.world.requests["judge"])
    assert (body["provider"], body["enable_thinking"], "temperature" in body) == ({"order": ["A"]}, True, False)


@pytest.mark.parametrize(
    ("given", "posted"),
    [
        ("http://h/v1beta/openai/", "http://h/v1beta/openai/chat/completions"),
        ("http://h", "http://h/chat/completions"),
        ("http://h/openai/v1?api-version=1", "http://h/openai/v1/chat/completions?api-version=1"),
        ("http://h/v1/chat/completions", "http://h/v1/chat/completions"),
        ("http://h/my/judge", "http://h/my/judge"),
    ],
)
def test_a_base_address_gets_its_path(given, posted):
    assert ChatModel(given, "m").address(set()) == posted


async def test_an_unusual_base_address_is_found_out_by_its_404(standin, judge):
    standin.routes["/team/llm/chat/completions"] = standin.routes["/v1/chat/completions"]
    assert (
        await judge("chat", tournament_judge_api_url=f"{standin.url}/team/llm").compare(QUESTION, WORSE, BETTER)
    ).winner == 1
