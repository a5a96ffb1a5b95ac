"""What a plugin may import. These names are kept in every release; all under `app` and `workers` is internal."""

from app.errors import Fault, ServiceError
from app.records import Entry, Evidence, Grade, Question, Rubric, Usage, Verdict
from app.rewards.scoring import Method
from app.services.calls import paid_call, record
from app.tasks.observations import Source
from app.tools.base import Unusable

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
