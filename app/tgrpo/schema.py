"""The base of every record that is sent or stored, and the count of what a service billed."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """A frozen value whose JSON may be a stored format: a new field needs a default, and none may be renamed."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)  # JSON has neither, so they could not be read back


class Usage(Record):
    """The calls and tokens that one service billed."""

    calls: int = 0  # answered, and so billed, whether or not the reply was usable
    input_tokens: int = 0
    output_tokens: int = 0
    errors: int = 0  # refused or unanswered

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            calls=self.calls + other.calls,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            errors=self.errors + other.errors,
        )
