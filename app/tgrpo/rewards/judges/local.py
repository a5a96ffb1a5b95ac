"""A keyless judge: the answer that covers more of the rubrics wins.

A rubric is covered when a cross-encoder finds some passage of the answer relevant to it. That measures coverage,
not truth or quality. With `judge.focus`, all text that no rubric needs counts against an answer.
"""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

import orjson
from cachetools import LRUCache

from tgrpo.core.errors import Fault, TooLong
from tgrpo.core.records import Grade, ListVerdict, Question, Rubric, Verdict
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import JudgeSettings
from tgrpo.core.settings.environment import Environment
from tgrpo.core.text import SENTENCE_END, terms
from tgrpo.models.local.classifier import Classifier
from tgrpo.models.model_thread import on_model_thread
from tgrpo.rewards.listwise import TOP_SCORE
from tgrpo.rewards.methods.pointwise import pointwise_reward
from tgrpo.runtime.calls import count_call

_MAX_PASSAGES = 64
_LENGTH_FACTOR, _LENGTH_SLACK = 2, 10  # a rubric needs at most twice its own characters, and a few more
_WINDOW, _OVERLAP, _LONGEST_RUBRIC = 96, 32, 400  # in tokens. In a longer window, one fact is drowned out.
_CLAUSE_END = re.compile(r"[:;\]]|[.!?]\s")
_INSTRUCTION = re.compile(
    r"((the|a good) (answer|response|report|reply) )?(\w+ly |should |must |does (not )?)*"
    r"(state|say|mention|name|explain|describe|identify|identifie|give|provide|include|note|list|cite|discuss|cover"
    r"|address|addresse|specify|specifie|report|define|compare|recommend|suggest|advise|acknowledge|indicate|point"
    r"|present|show|tell|answer|avoid|contain|clarify|clarifie|highlight|outline|warn|offer|summari[sz]e|refer)"
    r"(s|es)? \w"
)


class CoverageJudge:
    """Judges by the rubrics that a cross-encoder finds in each answer."""

    def __init__(self, model: str, threshold: float, *, focus: bool = False, device: str = "auto") -> None:
        self._model = Classifier(model, "judge.model", device)
        self._threshold, self._minds_focus = threshold, focus
        self._relevant = LRUCache[tuple[str, str], list[str]](4096)  # by rubric and answer, which plays many matches

    async def compare(self, question: Question, first: str, second: str) -> Verdict:
        await count_call("judge")
        covered = await on_model_thread(lambda: [self._coverage(question, answer) for answer in (first, second)])
        winner = None if covered[0] == covered[1] else int(covered[1] > covered[0])
        return Verdict(winner=winner, output=orjson.dumps({"coverage": covered}).decode(), usage=Usage(calls=1))

    async def score_list(self, question: Question, answers: Sequence[str]) -> ListVerdict:
        await count_call("judge")
        scores = await on_model_thread(lambda: [TOP_SCORE * self._coverage(question, answer) for answer in answers])
        return ListVerdict(scores=scores, usage=Usage(calls=1))

    async def grade(self, question: Question, answer: str) -> Grade:
        await count_call("judge")

        def scores() -> list[float]:
            focus = self._focus(question.rubrics, answer) if self._minds_focus else 1
            pairs = zip(question.rubrics, self._covered(question.rubrics, answer), strict=True)
            return [covered * (focus if rubric.weight > 0 else 1) for rubric, covered in pairs]

        return Grade(scores=await on_model_thread(scores))

    def _covered(self, rubrics: Sequence[Rubric], answer: str) -> list[float]:
        return [float(bool(self._covering_passages(rubric, rubrics, answer))) for rubric in rubrics]

    def _covering_passages(self, rubric: Rubric, rubrics: Sequence[Rubric], answer: str) -> list[str]:
        if (rubric.description, answer) not in self._relevant:
            self._relevant.update(self._relevant_passages([each.description for each in rubrics], answer))
        return [part for part in self._relevant[rubric.description, answer] if not _recites(part, rubrics)]

    def _coverage(self, question: Question, answer: str) -> float:
        """Returns the weighted share of rubrics covered, or its harmonic mean with focus.

        With no rubrics, a reference answer that it is shown is the one rubric. With neither, all answers tie.
        """
        if not (rubrics := question.rubrics or [Rubric(description=text) for text in question.answers[:1]]):
            return 0.0
        coverage = pointwise_reward(rubrics, Grade(scores=self._covered(rubrics, answer)))
        return statistics.harmonic_mean([coverage, self._focus(rubrics, answer)]) if self._minds_focus else coverage

    def _focus(self, rubrics: Sequence[Rubric], answer: str) -> float:
        """Returns the share of an answer that its rubrics need: for each, one passage of about the rubric's length."""
        allowed = Counter[str]()
        for rubric in rubrics:
            if rubric.weight > 0 and (relevant := self._covering_passages(rubric, rubrics, answer)):
                allowed[relevant[0]] += _LENGTH_FACTOR * len(rubric.description) + _LENGTH_SLACK
        if all(rubric.weight <= 0 for rubric in rubrics):
            return 1
        needed = sum(min(len(passage), allowance) for passage, allowance in allowed.items())
        return needed / max(sum(map(len, passages(answer))), 1)

    def _relevant_passages(self, rubrics: Sequence[str], answer: str) -> dict[tuple[str, str], list[str]]:
        """Returns the passages of an answer that cover each rubric, the most relevant first. All are read at once."""
        parts, owners, encoded = passages(answer), list[tuple[str, str]](), defaultdict[str, list[object]](list)
        for rubric in dict.fromkeys(rubrics):
            if (size := len(self._model.tokenizer.tokenize(rubric, verbose=False))) > _LONGEST_RUBRIC:
                raise TooLong(Fault.REJECTED, f"The local judge reads rubrics of up to {_LONGEST_RUBRIC} tokens.")
            windows = self._model.tokenizer(  # a long passage becomes several windows, and the best one counts
                [rubric] * len(parts),
                parts,
                truncation="only_second",
                max_length=size + _WINDOW,
                stride=_OVERLAP,
                return_overflowing_tokens=True,
            )
            owners += [(rubric, parts[number]) for number in windows.pop("overflow_to_sample_mapping")]
            for name, rows in windows.items():
                encoded[name] += rows
        found = {(rubric, answer): list[str]() for rubric in rubrics}
        for score, (rubric, part) in sorted(zip(self._model.logits(encoded)[:, -1].tolist(), owners, strict=True))[
            ::-1
        ]:
            found[rubric, answer] += [part] * (score > self._threshold)
        return found


def _recites(passage: str, rubrics: Sequence[Rubric]) -> bool:
    """Returns whether a passage repeats a rubric that tells what to say, such as "Names the cause", word for word.

    That is not doing it. A rubric that is itself a fact may be repeated, since that states the fact.
    """
    clauses = [" ".join(terms(clause)).lstrip("0123456789 ") for clause in _CLAUSE_END.split(passage)]
    openings = (" ".join(terms(_CLAUSE_END.split(rubric.description)[0])) for rubric in rubrics)
    return any(_INSTRUCTION.match(words) and clause.startswith(words) for words in openings for clause in clauses)


def passages(answer: str) -> list[str]:
    """Returns an answer's sentences, or runs of sentences if it is long."""
    sentences = [part.strip() for part in SENTENCE_END.split(answer) if part.strip()] or [answer]
    size = -(-len(sentences) // _MAX_PASSAGES)
    return [" ".join(sentences[start : start + size]) for start in range(0, len(sentences), size)]


def build(settings: JudgeSettings, environment: Environment, device: str = "auto") -> CoverageJudge:
    return CoverageJudge(settings.model, settings.coverage_threshold, focus=settings.focus, device=device)
