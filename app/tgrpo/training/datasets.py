"""A run's judged groups as rows for other trainers: preference pairs, best trajectories, or whole groups."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Literal

import orjson

from tgrpo.agents.chats import chat_of, up_to_its_answer
from tgrpo.core.records import Rollout
from tgrpo.core.settings.config import Config
from tgrpo.data.questions import as_row
from tgrpo.models.tags import transcript_of
from tgrpo.rewards.base import method_named
from tgrpo.rewards.given_groups import FORMAT_REASONS
from tgrpo.rewards.signal import decisive
from tgrpo.tools.toolbox import function_tools
from tgrpo.training.stored_groups import StoredGroup

Shape = Literal["preferences", "best", "groups"]
Row = dict[str, Any]
_ROUNDING = 1e-9


@dataclass
class Dataset:
    """Makes rows, and counts the groups that give none."""

    run: str
    config: Config
    min_margin: float
    left_out: Counter[str] = field(default_factory=Counter)

    def rows(self, shape: Shape, stored: StoredGroup, rollouts: Sequence[Rollout]) -> list[Row]:
        score = stored.group.score
        if not score or score.no_signal or not any(score.advantages):
            self.left_out["without signal" if score else "that were never judged"] += 1
            return []
        rollouts = list(map(up_to_its_answer, rollouts))
        is_comparable = len({each.prompt.messages[:2] for each in rollouts}) < len(rollouts)
        make, lack = {
            "preferences": (self._pairs, "without a clear pair" if is_comparable else "whose rollouts share no prompt"),
            "best": (self._best, "whose best answer is blank or broken"),
            "groups": (self._whole, ""),
        }[shape]
        if not (rows := list(make(stored, rollouts, {n: r for n, r in enumerate(score.rewards) if r is not None}))):
            self.left_out[lack] += 1
        return rows

    def _pairs(self, stored: StoredGroup, rollouts: Sequence[Rollout], rewards: dict[int, float]) -> Iterator[Row]:
        """Pairs the best with the worst, the second with the second worst, and so on. Copies count once."""
        chats = {
            slot: chat_of(rollouts[slot], self.config) for slot in sorted(rewards, key=lambda slot: -rewards[slot])
        }
        unused = list({_without_ids(chat): slot for slot, chat in reversed(chats.items())}.values())
        unused.sort(key=lambda slot: -rewards[slot])
        lost_to = {(m.first + m.second - (m.winner or 0), m.winner) for m in decisive(stored.group.matches)}
        while unused:
            chosen = unused.pop(0)
            for rejected in reversed(unused) if _is_sound(rollouts[chosen]) else ():
                margin, prompt = rewards[chosen] - rewards[rejected], _shared_prompt(chats[chosen], chats[rejected])
                is_clear = margin > max(self.min_margin - _ROUNDING, _ROUNDING) and (chosen, rejected) not in lost_to
                if is_clear and prompt:
                    unused.remove(rejected)
                    sides = {"chosen": chats[chosen][len(prompt) :], "rejected": chats[rejected][len(prompt) :]}
                    yield {"prompt": prompt, **sides} | self._about(stored, rollouts, rewards, chosen, rejected)
                    break

    def _best(self, stored: StoredGroup, rollouts: Sequence[Rollout], rewards: dict[int, float]) -> Iterator[Row]:
        top = [slot for slot in rewards if rewards[slot] > max(rewards.values()) - _ROUNDING]
        for slot in [slot for slot in top if _is_sound(rollouts[slot])][:1]:
            yield {"messages": chat_of(rollouts[slot], self.config)} | self._about(stored, rollouts, rewards, slot)

    def _whole(self, stored: StoredGroup, rollouts: Sequence[Rollout], rewards: dict[int, float]) -> Iterator[Row]:
        row = as_row(stored.group.question)
        row |= {"golden_answers": row.pop("answers")} if "answers" in row else {}
        if self.config.is_native or self.config.task.kind == "chat":
            row["answers"] = [_ending_in_its_answer(chat_of(rollout, self.config), rollout) for rollout in rollouts]
            row[FORMAT_REASONS] = [rollout.entry.format for rollout in rollouts]
        else:
            row["transcripts"] = list(map(transcript_of, rollouts))
        yield row | self._about(stored, rollouts, rewards, *range(len(rollouts)))

    def _about(self, stored: StoredGroup, rollouts: Sequence[Rollout], rewards: dict[int, float], *slots: int) -> Row:
        config, has_judge = self.config, method_named(self.config.reward.method).needs_judge
        provenance = {
            "labels": "model-labelled",
            "run": self.run,
            "step": stored.step,
            "group": stored.name,
            "question_id": stored.group.question.id,
            "rollouts": slots,
            "rewards": [rewards.get(slot) for slot in slots],
            "policy": config.policy.base_model,
            "reward_method": config.reward.method,
            "judge": f"{config.judge.backend}:{config.judge.model}" * has_judge,
        }
        offered = (tool for slot in slots for call in rollouts[slot].chain for tool in call.prompt.tools)
        tools = list({orjson.dumps(tool): tool for tool in offered}.values())
        return {"tools": tools if config.is_native else function_tools(config), "provenance": provenance}


def _is_sound(rollout: Rollout) -> bool:
    return bool(rollout.calls and rollout.entry.answer) and rollout.entry.format == "ok" and not rollout.error


def _without_ids(chat: Sequence[Row]) -> bytes:
    return orjson.dumps([[m["role"], m["content"], [c["function"] for c in m.get("tool_calls", ())]] for m in chat])


def _shared_prompt(one: Sequence[Row], other: Sequence[Row]) -> list[Row]:
    """Returns what both were given, up to the last user's turn to which both reply. It may be empty."""
    same = list(takewhile(lambda pair: pair[0] == pair[1], zip(one[:-1], other[:-1], strict=False)))
    ends = [
        end
        for end, (message, _) in enumerate(same, 1)
        if message["role"] == "user" and one[end]["role"] == other[end]["role"] == "assistant"
    ]
    return list(one[: max(ends, default=0)])


def _ending_in_its_answer(chat: list[Row], rollout: Rollout) -> list[Row]:
    """An agent's answer is what it returned, which need not be the model's last words."""
    last, answer = chat[-1] if chat else {}, rollout.entry.answer
    has_it = last.get("role") == "assistant" and "tool_calls" not in last and last["content"].strip() == answer
    return chat if has_it else [*chat, {"role": "assistant", "content": answer}]
