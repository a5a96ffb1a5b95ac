"""Writes into docs/settings.md what each setting declares: whether it may change when a run is continued."""

import re
from pathlib import Path

from tgrpo.core.settings.config import effect_of

PAGE = Path(__file__).resolve().parent.parent / "docs/settings.md"
_ROW = re.compile(r"^\| (`(?:plugins|\w+\.[\w.]+)`[^|✓]*?)(?: ✓)? \| ([^|]*) \|", re.MULTILINE)


def _filled(row: re.Match[str]) -> str:
    keys = [key.replace("SERVICE", "judge") for key in re.findall("`(.*?)`", row[1])]
    if len(may_change := {effect_of(key).may_change for key in keys}) > 1:
        raise SystemExit(f"{row[1]} differ in whether they may change. Give each its own row.")
    return f"| {row[1]}{' ✓' * may_change.pop()} | {row[2]} |"


def up_to_date(page: str) -> str:
    return _ROW.sub(_filled, page)


if __name__ == "__main__":
    PAGE.write_text(up_to_date(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
