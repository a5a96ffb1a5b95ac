"""Keeping numbers that are not finite out of the weights that a run commits."""

from tgrpo.errors import Fault, ServiceError

TRAINING_CAUSE = (
    "The likely cause is a learning rate that is too high, or optimizer.beta2 or optimizer.eps in low precision."
)
AFTER_THE_STEP = "After the optimizer step"  # how the one error starts that leaves the last commit blameless
SAMPLING_CAUSE = "The likely cause is a damaged checkpoint, or a model that overflows in low precision."


def not_finite(what: str, cause: str = TRAINING_CAUSE) -> ServiceError:
    """Returns the error that stops a run. `what` is the start of a sentence, such as "The gradient is"."""
    return ServiceError(Fault.DIVERGED, f"{what} not finite. {cause}")
