"""Letting the results in a journal of format 1 or 2 be found under today's keys."""

import re
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from tgrpo.agents.jobs import ROLLOUT, RolloutRequest
from tgrpo.core.errors import InputError
from tgrpo.core.records import Question, Weights
from tgrpo.core.settings.config import Config, nested
from tgrpo.core.text import digest
from tgrpo.data.rows import read_rows
from tgrpo.rewards.jobs import MATCH
from tgrpo.runtime.keys import PROMPTS, KeyBasis, job_key, settings_for
from tgrpo.runtime.kinds import AnyKind
from tgrpo.runtime.spec import RunSpec
from tgrpo.session.migrations.questions import format_1_questions

# Their keys named no prompt. These are the revisions of the prompts that they used.
EARLIER_PROMPTS = (
    *("10ab7b372e02bcef", "34ba9d8c7c0846d9", "5cebe9726543f82f", "8c9f65ca380aaf0b", "9b1be92bcf22db0c"),
    *("b6555e4568a4cd2c", "b968e5108bbfb2c6", "ceb01b4140e45e45", "ef7a2c070a71aa02"),
)
_LIMIT = "judge.max_input_tokens"  # was in every verdict's key, since answers were cut to it


def _basis(limit: int | None) -> KeyBasis:
    return KeyBasis(prompts=EARLIER_PROMPTS, settings={_LIMIT: limit or 30_000})


def earlier_settings_for(kind: AnyKind, spec: RunSpec) -> dict[str, Any]:
    """Returns what an earlier release's digests held, in place of `settings_for`."""
    settings = settings_for(kind, spec, _basis(spec.config.judge.max_input_tokens))
    return {key: value for key, value in settings.items() if key != PROMPTS}


def migrate_keys(db: sqlite3.Connection, folder: Path, experiment: Mapping[str, Any] | None) -> None:
    """Committed steps need no keys. The verdicts of an open step of format 1 are the only results that are lost."""
    config = experiment["config"] if experiment else {}
    basis = _basis(config.get("judge", {}).get("max_input_tokens"))
    db.execute("INSERT INTO facts VALUES ('key_basis', ?)", (basis.model_dump_json().encode(),))
    committed = db.execute("SELECT coalesce(max(step), -1) FROM commits").fetchone()[0]
    for key in _keys(db, "step-*/rollout-*/rollout-*"):
        if int(key.partition("/")[0].removeprefix("step-")) > committed:
            _rename(db, key, by_place(key))
    if greedy := _keys(db, "*/answer-*"):
        with suppress(InputError, KeyError, OSError, ValueError):  # without its questions, an answer cannot be told
            _rekey_answers(db, greedy, *(_validation_of(experiment) if experiment else _reports_in(folder)))


def by_place(key: str) -> str:
    """Returns the key of a step's rollout without its digest, and any other key as it is."""
    return re.sub(r"^(step-\d+/[^/]+/rollout-\d+)/rollout-\w+$", r"\1", key)


def _keys(db: sqlite3.Connection, pattern: str) -> list[str]:
    query = "SELECT job FROM results WHERE job GLOB ?1 UNION SELECT job FROM progress WHERE job GLOB ?1"
    return [key for (key,) in db.execute(query, (pattern,))]


def _rename(db: sqlite3.Connection, old: str, new: str) -> None:
    for table in ("results", "progress"):
        db.execute(f"UPDATE OR IGNORE {table} SET job = ? WHERE job = ?", (new, old))


def _validation_of(experiment: Mapping[str, Any]) -> tuple[RunSpec, Iterable[Question]]:
    spec = RunSpec(config=experiment["config"], system_prompt=experiment["system_prompt"], folder=".")
    return spec, format_1_questions(read_rows(Path(spec.config.validation.path)), spec.config.data)


def _reports_in(folder: Path) -> tuple[RunSpec, Iterable[Question]]:
    """Returns what `eval generate` answered, from the files beside its journal."""
    settings = orjson.loads((folder / "settings.json").read_bytes())["settings"]
    config = Config.model_validate(nested({key: value for key, value in settings.items() if "." in key}))
    index = {key: value for key, value in settings.items() if key == "tools.index"}
    spec = RunSpec(config=config, system_prompt=settings["system_prompt"], fingerprints=index)
    return spec, (Question(id=str(row["id"]), query=row["prompt"]) for _, row in read_rows(folder / "articles.jsonl"))


def _rekey_answers(db: sqlite3.Connection, keys: Iterable[str], spec: RunSpec, questions: Iterable[Question]) -> None:
    asked = {f"answer-{digest(each.model_dump(include={'id', 'query', 'passages'}))}": each for each in questions}
    settings = earlier_settings_for(ROLLOUT, spec)
    for key in keys:
        place, _, name = key.rpartition("/")
        if name in asked:
            request = RolloutRequest(question=asked[name], weights=Weights(), seed=spec.config.policy.seed, greedy=True)
            _rename(db, key, job_key(ROLLOUT, place, request, settings))


def adopt_verdict_cache(folder: Path, config: Config) -> None:
    """Renames the cache in which release 0.2 kept a judge's verdicts, if there is none at `folder` yet."""
    settings = earlier_settings_for(MATCH, RunSpec(config=config))
    earlier = folder.with_name(digest({key: value for key, value in settings.items() if key.startswith("judge.")}))
    with suppress(OSError):
        earlier.rename(folder)
