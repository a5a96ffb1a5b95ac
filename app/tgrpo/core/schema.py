"""The base of every record that is sent or stored, and the count of what a service billed."""

from array import array
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator


def _packed(code: str, values: Any) -> "array[Any]":
    try:
        return values if isinstance(values, array) and values.typecode == code else array(code, values)
    except (OverflowError, TypeError) as error:
        raise ValueError(f"expected a list of numbers ({error})") from None


# A value for each token. An array takes a fifth of a tuple's memory or less, and its JSON is the same list.
_AS_A_LIST = PlainSerializer(array.tolist, when_used="json")
if TYPE_CHECKING:
    Tokens = array[int]
    Floats = array[float]
else:
    Tokens = Annotated[array, PlainValidator(partial(_packed, "i")), _AS_A_LIST]
    Floats = Annotated[array, PlainValidator(partial(_packed, "d")), _AS_A_LIST]


class Record(BaseModel):
    """A frozen value whose JSON may be a stored format: a new field needs a default, and none may be renamed."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)  # JSON has neither, so they could not be read back


class Rates(NamedTuple):
    """What a service charges for one call, and for one token of each kind."""

    call: float = 0
    input: float = 0
    output: float = 0
    cached: float = 0


SAVED = "saved:"
"""Before a service's name, it marks what a hit in the cache of tool results would have been billed."""


class Usage(Record):
    """The calls and tokens that one service billed."""

    calls: int = 0  # answered, and so billed, whether or not the reply was usable
    input_tokens: int = 0
    output_tokens: int = 0
    errors: int = 0  # refused or unanswered
    cached_tokens: int = 0  # those of the input tokens that the service read from its cache

    def cost(self, rates: Rates) -> float:
        read = (self.input_tokens - self.cached_tokens) * rates.input + self.cached_tokens * rates.cached
        return self.calls * rates.call + read + self.output_tokens * rates.output

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: count + getattr(other, name) for name, count in self})
