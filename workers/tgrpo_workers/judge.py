"""Judge jobs: a match, a list, a grading, or one prompt to a chat model."""

from collections.abc import Awaitable

from tgrpo.core.errors import TOO_LONG, Fault, ServiceError, TooLong
from tgrpo.core.records import Briefing, Grade, ListVerdict, Verdict
from tgrpo.models.chat.requests import ChatRequest
from tgrpo.models.model_thread import on_model_thread
from tgrpo.rewards.jobs import EntailmentRequest, GradeRequest, ListRequest, MatchRequest
from tgrpo.rewards.judges.base import PLAIN
from tgrpo.runtime.calls import count_call
from tgrpo.runtime.kinds import PromptKind, Request, Result
from tgrpo_workers.resources import Resources, RunJob


async def _whole(judging: Awaitable[Result]) -> Result:
    """Marks a refusal for length, so that the command can leave out the one item and go on."""
    try:
        return await judging
    except TooLong as error:
        raise ServiceError(Fault.MISCONFIGURED, f"{TOO_LONG} {error}") from None


def _briefing(request: MatchRequest | ListRequest | GradeRequest) -> list[Briefing]:
    """Only a judge that takes a briefing is sent one that says anything."""
    return [] if request.briefing == PLAIN else [request.briefing]


async def match(resources: Resources, request: MatchRequest, job: RunJob) -> Verdict:
    judge = await resources.judge(job.spec.config.judge, job.spec.config.local.device)
    return await _whole(judge.compare(request.question, request.first, request.second, *_briefing(request)))


async def score_list(resources: Resources, request: ListRequest, job: RunJob) -> ListVerdict:
    judge = await resources.judge(job.spec.config.judge, job.spec.config.local.device)
    return await _whole(judge.score_list(request.question, request.answers, *_briefing(request)))


async def grade(resources: Resources, request: GradeRequest, job: RunJob) -> Grade:
    judge = await resources.judge(job.spec.config.judge, job.spec.config.local.device)
    return await _whole(judge.grade(request.question, request.answer, *_briefing(request)))


async def entail(resources: Resources, request: EntailmentRequest, job: RunJob) -> Grade:
    model = await resources.entailment(job.spec.config.support.model, job.spec.config.local.device)
    await count_call("support")
    return Grade(scores=await on_model_thread(lambda: model.scores(request.question, request.claims, request.sources)))


async def prompt(kind: PromptKind[Request, Result], resources: Resources, request: Request, job: RunJob) -> Result:
    """Asks the kind's chat model. The reply is read here, so that an unusable one is asked for again."""
    config = job.spec.config
    if "evaluator" not in kind.needs:
        settings = config.rubrics if "rubrics" in kind.needs else config.teacher
        chat, limit = await resources.writer(settings), settings.max_output_tokens
    else:
        chat, limit = await resources.evaluator(config.evaluator), config.evaluator.max_output_tokens
    asked = ChatRequest(*kind.write(request), limit)
    return await _whole(chat.ask(asked, lambda reply: kind.read(request, reply.text)))
