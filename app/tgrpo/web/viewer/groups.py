"""One group: its answers and rewards, a match with what the judge was shown, and a trajectory."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from tgrpo.agents.trajectories import entry_of
from tgrpo.core import registry
from tgrpo.core.records import Briefing, Entry, Group, Match, Message, Rollout
from tgrpo.rewards.breakdown import parts_of
from tgrpo.rewards.jobs import MATCH, MatchRequest
from tgrpo.rewards.judges.base import COMPARE_INSTRUCTIONS, material, worded
from tgrpo.rewards.judges.chat import instructions_for
from tgrpo.rewards.judging.calls import as_judged, requests_for
from tgrpo.runtime.journal import Journal
from tgrpo.runtime.keys import KeyBasis, job_key, settings_for
from tgrpo.runtime.spec import RunSpec
from tgrpo.training.judged_groups import read_group, read_rollout
from tgrpo.training.learning import NO_SIGNAL_CAUSES
from tgrpo.web.viewer.folders import NotFound
from tgrpo.web.viewer.history import History
from tgrpo.web.viewer.tokens import token_rows


class ShownGroup:
    """A judged group of an open journal."""

    def __init__(self, journal: Journal, history: History, step: int, name: str) -> None:
        if not (group := read_group(journal, step, name)):
            raise NotFound(f"Step {step} has no group {name}. It may not be judged yet, or have been taken back.")
        self.group: Group = group
        self._journal, self._history, self._config = journal, history, history.config
        self._step, self._name = step, name
        self._rollouts, self._entries = dict[int, Rollout](), dict[int, Entry]()

    def rollout(self, slot: int) -> Rollout:
        if slot not in self._rollouts:
            names = self.group.rollouts
            if not (rollout := 0 <= slot < len(names) and read_rollout(self._journal, names[slot])):
                raise NotFound(f"This group has no rollout {slot + 1}.")
            self._rollouts[slot] = rollout
        return self._rollouts[slot]

    def entry(self, slot: int) -> Entry:
        if slot not in self._entries:
            self._entries[slot] = entry_of(self.rollout(slot), self.group.question, self._config)
        return self._entries[slot]

    @property
    def matches(self) -> list[Match]:
        return [*self.group.matches, *filter(None, [self.group.rematch])]

    def page(self) -> dict[str, Any]:
        group, score = self.group, self.group.score
        return group.model_dump(include={"question", "score", "rubrics", "skipped", "lists", "grades"}) | {
            "is_committed": self._step <= self._history.done,
            "divides_by_std": self._config.reward.divide_by_std,
            "no_signal": NO_SIGNAL_CAUSES.get(score.no_signal, "") if score else "",
            "parts": [part._asdict() for part in parts_of(self._config.reward, score)] if score else [],
            "matches": [self._outcome(match) for match in self.matches],
            "answers": [self._answer(slot) for slot in range(len(group.rollouts))],
        }

    def _outcome(self, match: Match) -> dict[str, Any]:
        about = match.model_dump(include={"first", "second", "decided_by"})
        return about | {
            "winner": match.winner,
            "p_first": match.verdict.p_first,
            "is_rematch": match is self.group.rematch,
        }

    def _answer(self, slot: int) -> dict[str, Any]:
        rollout, support = self.rollout(slot), self.group.support[slot] if self.group.support else None
        quote = ["quote"] * (self._config.task.kind == "grounded" and rollout.entry.format == "ok")
        return rollout.entry.model_dump(include={"answer", "format", "tokens", "calls", *quote}) | {
            "ending": rollout.error.partition(":")[0],
            "unsupported": support.unsupported if support else (),
            "untrained": self.why_untrained(slot),
        }

    @cached_property
    def _was_replaced(self) -> bool:
        question, _, attempt = self._name.partition("-")
        return read_group(self._journal, self._step, f"{question}-{int(attempt or 0) + 1}") is not None

    def why_untrained(self, slot: int) -> str:
        """Returns why a rollout gave no training data, or nothing if it gave some."""
        if not (score := self.group.score):
            return "its group could not be judged"
        if self._was_replaced:
            return "its group had no signal, and another question took its place"
        if not self.rollout(slot).sampled_tokens:
            return "the model wrote nothing in it"
        if score.advantages[slot] or self._config.optimizer.kl_coefficient:
            return ""
        if score.rewards[slot] is None:
            return "it has no reward"
        if any(score.advantages):
            return "its reward is the group's mean, so its advantage is 0"
        return f"its group has no signal, since {NO_SIGNAL_CAUSES[score.no_signal or 'equal']}"

    def match(self, number: int) -> dict[str, Any]:
        if not 0 <= number < len(self.matches):
            raise NotFound("This group has no such match.")
        match = self.matches[number]
        shown = self._outcome(match) | {"reply": match.verdict.output, "was_cut": match.verdict.truncated}
        return shown | (self._shown_to_the_judge(match) if match.decided_by == "judge" else {})

    def _shown_to_the_judge(self, match: Match) -> dict[str, Any]:
        """Makes the requests that the run would have made, and takes the one whose key the journal has."""
        judge, journal = self._config.judge, self._journal
        question, place = as_judged(self.group.question, judge), self.group.rollouts[0].rpartition("/")[0]

        def request(answers: Sequence[str], briefing: Briefing) -> MatchRequest:
            return MatchRequest(question=question, first=answers[0], second=answers[1], briefing=briefing)

        def was_asked(asked: MatchRequest) -> bool:
            return bool(
                journal.rows("SELECT 1 FROM results WHERE job = ?", job_key(MATCH, place, asked, self._key_settings))
            )

        requests = requests_for(
            judge, self.group.question, [self.entry(match.first), self.entry(match.second)], request
        )
        likeliest = next(requests)
        found = next(filter(was_asked, chain([likeliest], requests)), None)
        asked, spec = found or likeliest, registry.spec("judges", judge.backend)
        if spec.is_local or judge.backend not in registry.TABLES["judges"]:
            told = ""
        elif spec.scores_lists:
            told = instructions_for(judge, asked.briefing, lists=False, grades=False)
        else:
            told = worded(COMPARE_INSTRUCTIONS, asked.briefing)
        sections = material(judge, question, {"answer 1": asked.first, "answer 2": asked.second}, asked.briefing)
        sections = ({"instructions": told} if told else {}) | sections
        return {"judge": f"{judge.backend} {judge.model}", "sections": list(sections.items()), "is_exact": bool(found)}

    @cached_property
    def _key_settings(self) -> dict[str, Any]:
        spec = RunSpec(config=self._config, system_prompt=self._history.experiment.system_prompt, folder=str(Path()))
        return settings_for(MATCH, spec, KeyBasis.model_validate(self._journal.fact("key_basis") or {}))

    def trajectory(self, slot: int) -> dict[str, Any]:
        """Each model call comes with the messages that it adds to the call that it continues."""
        rollout = self.rollout(slot)
        calls = [
            {
                "continues": call.continues,
                "messages": [*map(_message, call.prompt.messages), _message(call.reply, call.prompt.opening)],
                "is_malformed": call.is_malformed,
            }
            for call in rollout.calls
        ]
        failure = rollout.model_dump(include={"traceback", "output"})
        return (
            self._answer(slot)
            | failure
            | {"model_calls": calls, "unsent": list(map(_message, rollout.unsent.messages))}
        )

    def tokens(self, slot: int) -> dict[str, Any]:
        return token_rows(self._journal, self.rollout(slot))


def _message(message: Message, opening: str = "") -> dict[str, Any]:
    calls = [{"tool": call.tool, "arguments": call.argument} for call in message.tool_calls if not call.is_plain]
    fields = message.model_dump(include={"role", "reasoning", "tool", "failed"})
    return fields | {"text": opening + message.content, "calls": calls}
