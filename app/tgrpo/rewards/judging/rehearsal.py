"""Counting the calls that judging would pay for, by playing it through with invented verdicts."""

from typing import cast

import orjson

from tgrpo.core.records import Evidence, Grade, ListVerdict, Verdict
from tgrpo.core.schema import Record, Usage
from tgrpo.core.text import digest, seed_from
from tgrpo.rewards.jobs import EntailmentRequest, FunctionValue, GradeRequest, ListRequest, MatchRequest
from tgrpo.rewards.judges.limits import FRAME_TOKENS
from tgrpo.rewards.scoring import score_group
from tgrpo.runtime.calls import BYTES_A_TOKEN
from tgrpo.runtime.kinds import JobKind, Request, Result
from tgrpo.runtime.spec import RunSpec

VERDICT_TOKENS = 20  # assumed; a judge that reasons writes far more


class Rehearsal:
    """Takes the queue's place. A round robin's count is exact, but for a rematch; other schedules follow verdicts."""

    def __init__(self, spec: RunSpec) -> None:
        self.spec, self.config = spec, spec.config
        self.spend: dict[str, Usage] = {}
        self._counted: set[str] = set()

    async def call(self, kind: JobKind[Request, Result], place: str, request: Request) -> Result:
        if not kind.is_free and (key := digest(place, asked := kind.identity(request))) not in self._counted:
            self._counted.add(key)
            tokens = len(orjson.dumps(asked)) // BYTES_A_TOKEN + FRAME_TOKENS
            usage, service = Usage(calls=1, input_tokens=tokens, output_tokens=VERDICT_TOKENS), kind.needs[0]
            self.spend[service] = self.spend.get(service, Usage()) + usage
        return cast(Result, self._invented(request))

    def _invented(self, request: Record) -> Record:
        match request:
            case MatchRequest(first=first, second=second):
                second_wins = seed_from(second) > seed_from(first)
                return Verdict(winner=1 if second_wins else 0, p_first=0.25 if second_wins else 0.75)
            case ListRequest(answers=answers):
                return ListVerdict(scores=[seed_from(answer) % 11 for answer in answers])
            case GradeRequest(question=question):
                return Grade(scores=[1] * len(question.rubrics))
            case EntailmentRequest(claims=claims):
                return Grade(scores=[1] * len(claims))
            case Evidence():
                return score_group(self.config.reward, request)
        return FunctionValue(value=0)
