"""Writes into docs/settings.md what each setting declares: whether it may change in a run, and which jobs it keys."""

import re
from pathlib import Path

from tgrpo.core.settings.config import effect_of

PAGE = Path(__file__).resolve().parent.parent / "docs/settings.md"
_ROW = re.compile(r"^\| (`(?:plugins|\w+\.[\w.]+)`[^|]*) \| ([^|]*) \|[^|]*\|[^|]*\|", re.MULTILINE)


def _filled(row: re.Match[str]) -> str:
    keys = [key.replace("SERVICE", "judge") for key in re.findall("`(.*?)`", row[1])]
    effects = {(effect_of(key).may_change, effect_of(key).keys) for key in keys}
    if len(effects) > 1:
        raise SystemExit(f"{row[1]} differ in their effects. Give each its own row.")
    ((may_change, work),) = effects
    return f"| {row[1]} | {row[2]} |{' ✓' * may_change} | {', '.join(work)} |".replace("  ", " ")


def up_to_date(page: str) -> str:
    return _ROW.sub(_filled, page)


if __name__ == "__main__":
    PAGE.write_text(up_to_date(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
