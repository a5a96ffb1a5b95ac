"""What becomes of a job that a worker reports as failed: it goes to another worker, waits, or stops. No I/O."""

from collections import defaultdict
from collections.abc import Sequence

from tgrpo.core.errors import Diverged, Fault, Misconfigured, Stopped, Unanswerable
from tgrpo.runtime.calls import Timing
from tgrpo.runtime.queue.pending import Pending
from tgrpo.runtime.queue.standings import Standings
from tgrpo.runtime.queue.wire import Report, is_in_this_process

_OF_THE_REQUEST = (Fault.REJECTED, Fault.MISCONFIGURED)


def after_failure(
    pending: Pending, report: Report, able: Sequence[str], standings: Standings, timing: Timing, now: float
) -> None:
    """Parks the job, for no time at all if another worker may do better. Raises if there is no point in going on."""
    kind, worker, fault = pending.route.kind, report.worker, report.fault
    if fault is Fault.DIVERGED:
        raise Diverged(report.error)
    pending.failed_at.add(worker)
    untried = [other for other in able if other not in pending.failed_at and not standings.is_failing(kind, other)]
    if fault in _OF_THE_REQUEST:
        # A worker that has never served this run may be talking to the wrong server, so another is asked too.
        if untried and not standings.has_served(kind, worker):
            pending.refusals[worker] = report.error
            return pending.park(report.error, now)
        if fault is Fault.MISCONFIGURED:
            raise Misconfigured(report.error)
        raise Unanswerable(f"Job {pending.job} can never succeed. {report.error}")

    standings.failed(pending, worker, report.error, now, is_turned_away=fault is Fault.FATAL)
    everyone = list(dict.fromkeys([*able, worker]))
    if fault is Fault.FATAL:
        pending.refusals[worker] = report.error
        refuse = (other in pending.refusals or standings.is_turned_away(kind, other) for other in everyone)
        if all(refuse) and not standings.lost_a_good_one(kind, everyone):
            raise Stopped(_causes(pending, everyone, standings))
        if everyone[1:]:
            standings.set_aside(kind, worker, now)
    if untried:
        return pending.park(report.error, now)
    if everyone[1:] and (since := standings.all_failing_since(kind, everyone)):
        pending.failing_since = min(pending.failing_since or now, since)
    return pending.wait_to_retry(report, _causes(pending, everyone, standings), now, timing)


def _causes(pending: Pending, workers: Sequence[str], standings: Standings) -> str:
    """Names each worker with its cause. A command's own worker needs no name."""
    by_cause = defaultdict[str, list[str]](list)
    for worker in sorted(workers):
        by_cause[pending.refusals.get(worker) or standings.cause(pending.route.kind, worker)].append(worker)
    if not workers[1:] and is_in_this_process(workers[0]):
        return next(iter(by_cause))
    lines = (f"\n  {', '.join(names)}: {cause}" for cause, names in by_cause.items())
    return f"No {pending.route.role} worker can serve it:{''.join(lines)}"
