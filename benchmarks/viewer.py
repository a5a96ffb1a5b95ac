"""The viewer in Chromium: its pages on a long run of real-sized rollouts, and what it costs a run that it watches.

Ten steps are trained on the stand-in, and repeated in the journal up to 40 and to 400.
"""

import statistics
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import psutil

from benchmarks.rig import header, row, seconds_a_step, server_state, simulated, train
from tests.browser import browser_page
from tests.harness import settings, start_viewer, wait_until, write_jsonl
from tgrpo.core.records import Rollout
from tgrpo.runtime.journal import JOURNAL, Journal
from tgrpo.training.commits import add_commit, commits_in, groups_in
from tgrpo.training.judged_groups import write_group
from tgrpo.training.run import read_validations

TRAINED, LENGTHS, ROUNDS, MEGABYTE = 10, (40, 400), 3, 2**20


def lengthen(journal, steps):
    """Repeats the trained steps, with their jobs, spend and validation."""
    commits, validations = commits_in(journal), read_validations(journal)
    for step in range(len(commits), steps + 1):
        source = commits[1 + (step - 1) % TRAINED]
        old, new, groups = f"step-{source.step}", f"step-{step}", []
        with journal.writing() as db:
            db.execute(
                "INSERT INTO results SELECT replace(job, ?1, ?2), body, kind FROM results WHERE job GLOB ?3",
                (old, new, f"{old}/*"),
            )
            counts = "calls, input_tokens, output_tokens, errors, cached_tokens, job"
            db.execute(f"INSERT INTO spend SELECT ?, receipt, service, {counts} FROM spend WHERE scope = ?", (new, old))
            db.execute("INSERT INTO answers SELECT ?, body FROM answers WHERE step = ?", (step, source.step))
            for group in groups_in(journal, source.step):
                groups.append(group.model_copy(update={"rollouts": tuple(r.replace(old, new) for r in group.rollouts)}))
                write_group(db, groups[-1], journal.results(group.rollouts, Rollout))
        weights = source.weights.model_copy(update={"step": step})
        add_commit(journal, source.model_copy(update={"weights": weights}), groups)
        if source.step in validations.steps:
            validations.steps[step] = validations.steps[source.step]
    journal.set_facts(validation=validations.model_dump(mode="json"))


def pages_of(steps):
    """Each page's address, and what stands on it once it is whole."""
    group = f"run/run/group/{steps - 3}/2"
    return {
        "Runs": ("", "tbody a"),
        "A run": ("run/run", "#latest a"),
        "Groups": ("run/run/groups", "#groups tbody"),
        "A group": (group, ".answer"),
        "A match": (f"{group}?match=5", "#match"),
        "A trajectory": (f"{group}/rollout/2", ".message.assistant"),
        "Its tokens": (f"{group}/rollout/2?show=logprob", ".tokens"),
        "Compared runs": ("compare?run=run", "figure"),
        "Before and after": ("answers", "a.wide"),
        "Check the judge": ("run/run/judge", ".answer"),
        "A search for a common word": ("run/run/groups?q=the", "#groups tbody"),
        "A search for a phrase": ("run/run/groups?q=" + quote('"clear evidence shows"'), "#groups tbody"),
    }


def seconds_to_show(page, address, whole):
    """From a new tab, with nothing remembered, to the frame after the page is whole."""
    page.goto("about:blank")
    started = time.monotonic()
    page.goto(address)
    page.wait_for_function("(whole) => document.querySelector(whole)", arg=whole, polling="raf")
    page.evaluate("new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))")
    return time.monotonic() - started


def measured(workspace, page, steps):
    figures, pages = {}, pages_of(steps)
    for _ in range(ROUNDS):  # each with a new server, which has read nothing yet
        viewer, address = start_viewer(workspace)
        page.goto(f"{address}#/answers")
        question = page.get_attribute("a.wide", "href").removeprefix("#/")
        pages |= {"One question": (question, ".answer"), "With its other steps' answers": (question, ".answers")}
        viewer.kill()
        viewer, address = start_viewer(workspace)
        for name, (path, whole) in pages.items():
            figures.setdefault(f"{name}, s", []).append(seconds_to_show(page, f"{address}#/{path}", whole))
        peak = next(line for line in Path(f"/proc/{viewer.pid}/status").read_text().splitlines() if "VmHWM" in line)
        figures.setdefault("The server's peak, MB", []).append(int(peak.split()[1]) / 1024)
        viewer.kill()
    return figures | {"The journal, MB": [(workspace.run_folder() / JOURNAL).stat().st_size / MEGABYTE]}


def spread(values):
    return " to ".join(dict.fromkeys(f"{value:.{0 if value > 20 else 2}f}" for value in (min(values), max(values))))


def long_runs(page):
    with simulated(0) as workspace:
        server_state(workspace, real_sizes=True)
        write_jsonl(workspace.folder / "held-out.jsonl", [{"query": f"Held out {n}?"} for n in range(100)])
        workspace.start(*train(TRAINED, *settings(validation__path="held-out.jsonl"))).ends_with(0, seconds=1800)
        columns = []
        for steps in LENGTHS:
            with closing(Journal(workspace.run_folder() / JOURNAL, lambda *_: None)) as journal:
                lengthen(journal, steps)
            columns.append(measured(workspace, page, steps))
    header("", *(f"{steps} steps, {64 * steps:,} rollouts" for steps in LENGTHS))
    for name in columns[0]:
        row(name, *(spread(column[name]) for column in columns))


def step_seconds(page=None):
    """Returns a step's time, at a hundredth of the services' latency, and the share of a core that the server took."""
    with simulated(0.01) as workspace:
        training, share = workspace.start(*train(6)), 0
        if page:
            viewer, address = start_viewer(workspace)
            wait_until((workspace.run_folder() / "status.json").exists)
            seconds_to_show(page, f"{address}#/run/run", "#latest a")
            (server := psutil.Process(viewer.pid)).cpu_percent()
        training.ends_with(0, seconds=900)
        if page:
            share = server.cpu_percent()
            page.goto("about:blank")
        return seconds_a_step(workspace), share


def slowdown(page):
    header("Seconds a step, unwatched", "Watched", "Ratio", "The server's share of a core")
    ratios = []
    for _ in range(ROUNDS):
        (alone, _), (watched, share) = step_seconds(), step_seconds(page)
        ratios.append(watched / alone)
        row(f"{alone:.2f}", f"{watched:.2f}", f"{ratios[-1]:.3f}", f"{share:.1f}%")
    print(f"\nMean ratio: {statistics.fmean(ratios):.3f}")


def main():
    with browser_page(offline=False) as page:
        long_runs(page)
        slowdown(page)
