"""One loopback server that stands in for every hosted service, for tests and benchmarks.

The real SDKs and HTTP clients talk to it. Its "policy" is a script and learns nothing, so it checks contracts,
accounting and timing, never model quality. Each answer carries a hidden quality, `[[q=+0.73 #id]]`, for its judges.
"""

from tests.standin.server import StandIn
from tests.standin.world import MODEL, Answer

__all__ = ["MODEL", "Answer", "StandIn"]
