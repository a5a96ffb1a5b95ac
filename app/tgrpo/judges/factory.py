"""The judge that a run asks for, at the address that this process knows."""

from typing import cast

from tgrpo import registry as plugins
from tgrpo.judges.base import Judge
from tgrpo.judges.chat import ChatJudge
from tgrpo.judges.jev import DEFAULT_URL, LONG_CONTEXT_HEADER, JevJudge
from tgrpo.services.chat import Chat
from tgrpo.services.http import Endpoint
from tgrpo.services.models import on_model_thread
from tgrpo.settings.config import EvaluatorSettings, JudgeSettings, RubricSettings
from tgrpo.settings.environment import Environment, bearer


async def make_judge(settings: JudgeSettings, environment: Environment) -> Judge:
    def local() -> Judge:
        from tgrpo.judges.local import CoverageJudge

        return CoverageJudge(settings.model, settings.coverage_threshold)

    if plugin := plugins.load("judges", str(settings.backend)):
        return cast(Judge, plugin(settings.model))
    return await on_model_thread(local) if settings.backend == "local" else hosted_judge(settings, environment)


def hosted_judge(settings: JudgeSettings, environment: Environment) -> Judge:
    assert settings.max_input_tokens, "set when the config is built"
    long_context = settings.backend == "jev" and environment.tournament_judge_long_context
    url, key = environment.judge_access(settings.backend)
    vendor = settings.backend in ("openai", "openrouter")
    endpoint = Endpoint(
        "The judge",
        settings=f"{str(settings.backend).upper()}_API_KEY and judge.model"
        if vendor
        else "TOURNAMENT_JUDGE_API_URL, TOURNAMENT_JUDGE_API_KEY and TOURNAMENT_JUDGE_MODEL_NAME",
        headers=bearer(key) | (LONG_CONTEXT_HEADER if long_context else {}),
        proxy=environment.tgrpo_judge_proxy,
        timeout=240,
    )
    if settings.backend == "jev":
        return JevJudge(endpoint, url or DEFAULT_URL, settings.model, settings.max_input_tokens)
    return ChatJudge(Chat("judge", endpoint, url, settings.model), settings, settings.max_input_tokens)


def evaluator_chat(settings: EvaluatorSettings, environment: Environment) -> Chat:
    endpoint = Endpoint(
        "The evaluation's judge",
        settings="RACE_JUDGE_API_URL, RACE_JUDGE_API_KEY and RACE_JUDGE_MODEL_NAME",
        headers=bearer(environment.race_judge_api_key),
        proxy=environment.tgrpo_judge_proxy,
        timeout=600,
    )
    return Chat("evaluator", endpoint, environment.race_judge_api_url, settings.model, thinking=False)


def rubric_chat(settings: RubricSettings, environment: Environment) -> Chat:
    url, key = environment.judge_access(settings.backend)
    proxy = environment.tgrpo_judge_proxy
    endpoint = Endpoint(
        "The rubric model", settings="rubrics.model and its key", headers=bearer(key), proxy=proxy, timeout=600
    )
    return Chat("rubrics", endpoint, url, settings.model)
