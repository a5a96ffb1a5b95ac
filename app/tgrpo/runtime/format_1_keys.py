"""The keys that journals of format 1 gave to jobs, so that what they hold is never paid for again.

This is a stored format: nothing here may change.
"""

from typing import Any

from tgrpo.core.text import digest
from tgrpo.runtime.spec import RunSpec

_EVALUATOR_KINDS = ("race", "clean", "find_citations", "distinct", "check_support", "rephrase", "same_meaning")
_QUESTION_FIELDS = {"id", "query", "rubrics", "messages", "passages", "evidence", "answers"}
_TOOL_SETTINGS = {"search", "index", "results", "max_result_chars", "cache_seconds", "cache_entries"}


def format_1_key(kind: str, place: str, request: Any, spec: RunSpec) -> str | None:
    """Returns None for a kind of job that did not exist then."""
    config = spec.config
    match kind:
        case "rollout" if request.greedy:
            return f"{place}/answer-{digest(request.question.model_dump(include={'id', 'query', 'passages'}))}"
        case "rollout":
            return place
        case "match" | "grade" if not config.judge.show_references:
            request = request.model_copy(update={"question": request.question.without_extras()})
            judge = spec.with_absolute_paths().config.judge if config.judge.backend == "local" else config.judge
            shown = {"question": _QUESTION_FIELDS - {"id"}, "first": True, "second": True, "answer": True}
            texts = request.model_dump(include=shown, exclude_defaults=True)
            return f"{place}/{kind}-{digest(judge.backend, judge.model, texts)}"
        case "update":
            return f"{place}/update-{digest(request.parent.state_path, request.rebuilds, request.advantages)}"
        case "warm_start":
            return f"{place}/warm-start-{request.rebuilds}"
        case "discard":
            return f"discard/{digest(request.state_path)}"
        case "reference":
            return f"{place}/reference-{digest(request.example.tokens.tolist())}"
        case "contrast":
            return f"{place}/rubrics-{digest(request.text)}"
        case "first_rubrics":
            return f"rubrics/{digest((config.rubrics.backend, config.rubrics.model), request.text)}"
        case "look_up":
            index = {key: value for key, value in spec.fingerprints.items() if key == "tools.index"}
            return f"search/{digest(digest(config.tools.model_dump(include=_TOOL_SETTINGS), index), request.text)}"
        case "read_page":
            source = spec.with_absolute_paths().config.tools.index if config.tools.search == "corpus" else "web"
            return f"page/{digest(source, request.text)}"
        case "served":
            asked = request.model_dump(include={"question": _QUESTION_FIELDS, "model": True})
            return f"served/{digest(spec.system_prompt, asked)}"
    return f"{kind}/{digest(config.evaluator.model, request.model_dump())}" if kind in _EVALUATOR_KINDS else None
