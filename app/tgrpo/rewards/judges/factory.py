"""The judge and the chat models that a run asks for, at the addresses that this process knows."""

from typing import TYPE_CHECKING, cast

from tgrpo.core import registry
from tgrpo.core.settings.config import EvaluatorSettings, JudgeSettings, RubricSettings, TeacherSettings
from tgrpo.core.settings.environment import Environment, bearer
from tgrpo.core.threads import in_thread
from tgrpo.models.chat.client import Chat
from tgrpo.models.chat.requests import ChatModel
from tgrpo.models.model_thread import on_model_thread
from tgrpo.rewards.judges.base import BuiltInJudge
from tgrpo.runtime.http import Endpoint

if TYPE_CHECKING:
    from tgrpo.rewards.judges.entailment import EntailmentModel


async def make_judge(settings: JudgeSettings, device: str, environment: Environment) -> BuiltInJudge:
    """A plugin's judge is never sent a briefing, so it can stand for a built-in one."""
    if plugin := registry.plugins("judges").get(str(settings.backend)):
        return cast(BuiltInJudge, plugin.load()(settings.model))

    def build(*options: str) -> BuiltInJudge:
        return cast(BuiltInJudge, registry.load("judges", str(settings.backend))(settings, environment, *options))

    is_local = registry.spec("judges", settings.backend).is_local
    return await (on_model_thread(lambda: build(device)) if is_local else in_thread(build))


async def make_entailment_model(name: str, device: str) -> "EntailmentModel":
    def build() -> "EntailmentModel":
        from tgrpo.rewards.judges.entailment import EntailmentModel

        return EntailmentModel(name, device)

    return await on_model_thread(build)


def evaluator_chat(settings: EvaluatorSettings, environment: Environment) -> Chat:
    endpoint = Endpoint(
        "The evaluation's judge",
        settings="RACE_JUDGE_API_URL, RACE_JUDGE_API_KEY and RACE_JUDGE_MODEL_NAME",
        headers=bearer(environment.race_judge_api_key),
        proxy=environment.tgrpo_judge_proxy,
        timeout=600,
    )
    model = ChatModel(environment.race_judge_api_url, settings.model, thinking=False, extra_body=settings.extra_body)
    return Chat("evaluator", endpoint, model)


def writer_chat(settings: RubricSettings | TeacherSettings, environment: Environment) -> Chat:
    """Returns the model that writes rubrics, or the teacher."""
    section, name = (
        ("rubrics", "The rubric model") if isinstance(settings, RubricSettings) else ("teacher", "The teacher")
    )
    url, key = environment.judge_access(settings.backend)
    proxy = environment.tgrpo_judge_proxy
    endpoint = Endpoint(name, settings=f"{section}.model and its key", headers=bearer(key), proxy=proxy, timeout=600)
    return Chat(section, endpoint, ChatModel(url, settings.model, extra_body=settings.extra_body))
