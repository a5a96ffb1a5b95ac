"""The limit on open files, of which each connection takes one. macOS's default is 256."""

import resource
from contextlib import suppress

TOO_MANY_FILES = "This process has too many open files. Raise `ulimit -n`, or lower the concurrency settings."
_WANTED = 10_240  # the most that macOS grants


def raise_file_limit() -> int:
    """Raises this process's limit as far as is useful and allowed, and returns it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED if hard == resource.RLIM_INFINITY else hard
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
    return _WANTED if soft == resource.RLIM_INFINITY else soft


def has_too_many_files(error: BaseException | None) -> bool:
    """Returns whether that limit lies behind an error, however libraries have wrapped it."""
    seen = set()  # an error that is raised again out of its own group makes a cycle
    while error is not None and id(error) not in seen:
        if "Too many open files" in str(error)[:500]:
            return True
        seen.add(id(error))
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
    return False
