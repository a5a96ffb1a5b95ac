"""The one table that says what an outside service's error means, from its status and its own words."""

import re
from collections.abc import Container
from dataclasses import dataclass

from tgrpo.core.errors import Fault, ServiceError, TooLong

EMPTY_BALANCE = "Its balance is empty: top it up."
_ANY, _CLIENT, _SERVER = range(1000), range(400, 500), range(500, 1000)


@dataclass(frozen=True)
class _Rule:
    statuses: Container[int]
    words: str  # a pattern that the error's text must hold
    fault: Fault
    advice: str = ""
    error: type[ServiceError] = ServiceError


_OUT_OF_CREDIT = (
    r"insufficient[_ ](\w+[_ ])?(quota|balance|credit|fund)|credit balance|(not enough|out of|all available) credits"
    r"|balance is (insufficient|too low|not enough)|credits are (depleted|exhausted)|arrear|余额不足|欠费"
    r"|billing_(hard_limit|not_active)|exceeded_current_quota|spending (limit|cap)|key limit exceeded"
    r"|budget has been exceeded|specified API usage limits"
)
_BAD_SETUP = (
    r"api[_ ]key[_ ](not valid|invalid|expired)|(invalid|incorrect)[_ ]api[_ ]key"
    r"|not a valid model|model[_ ]not[_ ](found|exist)|(invalid|unknown)[_ ]model|model does not exist"
)
_OVER_THE_WINDOW = (
    r"max_tokens_exceeded|context.(length|size|window|limit)|too long|maximum (model|prompt) length"
    r"|exceeds? the (maximum number of tokens|configured limit)|range of input length|max_new_tokens` must be"
)
_MODERATED = (
    r"flagged|moderation|guardrail|content[_ ](filter|policy|management|exists risk)|prohibited_content"
    r"|data_?inspection|inappropriate content|sensitive content|敏感"
)

# The first rule that matches decides. TRANSIENT and THROTTLED wait, REJECTED gives up one item, and FATAL stops.
_RULES = (
    _Rule(_CLIENT, "in_flight_budget|allocated quota exceeded", Fault.THROTTLED),  # rate limits that look like debts
    _Rule((402,), "", Fault.FATAL, EMPTY_BALANCE),
    _Rule(_ANY, _OUT_OF_CREDIT, Fault.FATAL, EMPTY_BALANCE),
    _Rule((400, 422), _BAD_SETUP, Fault.FATAL, "Check {settings}."),
    _Rule((400, 403, 422), _MODERATED, Fault.REJECTED),
    _Rule((413,), "", Fault.REJECTED, error=TooLong),
    _Rule((400, 422), _OVER_THE_WINDOW, Fault.REJECTED, error=TooLong),
    _Rule((500,), r"context.(length|size|window)", Fault.REJECTED, error=TooLong),
    _Rule((429,), "request too large", Fault.REJECTED, error=TooLong),  # larger than a whole minute's allowance
    _Rule((429,), "", Fault.THROTTLED),
    _Rule((408, 409, 425, *_SERVER), "", Fault.TRANSIENT),
    _Rule((400, 422, 451), "", Fault.REJECTED),
    _Rule(_ANY, "", Fault.FATAL, "Check {settings}."),
)


def error_for(status: int, words: str, message: str, settings: str, retry_after: float | None = None) -> ServiceError:
    """Returns the error to raise for a failed call.

    `words` are the service's own, without any echo of the request. `settings` names what to check if it turns us away.
    """
    rule = next(rule for rule in _RULES if status in rule.statuses and re.search(rule.words, words, re.IGNORECASE))
    return rule.error(rule.fault, f"{message} {rule.advice.format(settings=settings)}".strip(), retry_after=retry_after)
