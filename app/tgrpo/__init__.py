"""What a plugin may import. These names are kept in every release; all under `app` and `workers` is internal."""

from tgrpo.errors import Fault, ServiceError
from tgrpo.records import Entry, Evidence, Grade, Question, Rubric, Usage, Verdict
from tgrpo.rewards.scoring import Method
from tgrpo.services.calls import paid_call, record
from tgrpo.tasks.observations import Source
from tgrpo.tools.base import Unusable

__all__ = [
    "Entry",
    "Evidence",
    "Fault",
    "Grade",
    "Method",
    "Question",
    "Rubric",
    "ServiceError",
    "Source",
    "Unusable",
    "Usage",
    "Verdict",
    "paid_call",
    "record",
]
