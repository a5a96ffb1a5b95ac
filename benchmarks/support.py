"""How often local support prefers the summary that people marked correct, in Falke et al.'s sentence pairs.

It reads sentence_pairs.json from the folder in TGRPO_TEST_DATA. SUPPORT_MODELS names other models, with commas.
"""

import json
import os
import tempfile
import time
from pathlib import Path

from benchmarks.rig import header, row
from tests.harness import Workspace, looked_up, settings, write_jsonl
from tgrpo.core.intervals import share_interval
from tgrpo.core.settings.config import SupportSettings


def preferences(workspace, pairs, model):
    """Returns for each pair whether the correct summary got more support. A tie counts as wrong."""
    groups = [
        {
            "query": "Summarise the report.",
            "reference_answers": ["unused"],
            "answers": [looked_up(pair["article_sent"], pair[name]) for name in ("correct_sent", "incorrect_sent")],
        }
        for pair in pairs
    ]
    flags = settings(reward__method="f1", reward__support_weight=1, support__backend="local", support__model=model)
    ranked = workspace.start("rank", write_jsonl(workspace.folder / "pairs.jsonl", groups), *flags).ends_with(0, 1200)
    return [
        right > wrong for right, wrong in (json.loads(line)["terms"]["support"] for line in ranked.out.splitlines())
    ]


def main():
    pairs = json.loads(Path(os.environ["TGRPO_TEST_DATA"], "sentence_pairs.json").read_text())
    header("Model", f"Correct preferred, of {len(pairs)}", "95% interval", "Time")
    for model in os.environ.get("SUPPORT_MODELS", SupportSettings().model).split(","):
        with tempfile.TemporaryDirectory() as folder, Workspace(folder, torch=True) as workspace:
            started, share = time.monotonic(), share_interval(list(map(float, preferences(workspace, pairs, model))))
        row(model, f"{share.mean:.3f}", f"{share.low:.2f} to {share.high:.2f}", f"{time.monotonic() - started:.0f} s")
