"""Keeping broken numbers out of the weights that a run commits."""

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.settings.config import Config

TRAINING_CAUSE = (
    "The likely cause is a learning rate that is too high, or optimizer.beta2 or optimizer.eps in low precision."
)
_LEEWAY = 4
AFTER_THE_STEP = "After the optimizer step"  # how the one error starts that leaves the last commit blameless
SAMPLING_CAUSE = "The likely cause is a damaged checkpoint, or a model that overflows in low precision."


def not_finite(what: str, cause: str = TRAINING_CAUSE) -> ServiceError:
    """Returns the error that stops a run. `what` is the start of a sentence, such as "The gradient is"."""
    return ServiceError(Fault.DIVERGED, f"{what} not finite. {cause}")


def check_gap(gap: float, lag: int, config: Config) -> None:
    """Raises if the trainer's logprobs are too far from the sampler's for the two to be one model.

    Some gap is by design where the sampler's weights are older, or its distribution is tempered.
    """
    is_by_design = lag or config.rollout.temperature != 1 or config.rollout.top_p != 1
    if gap > config.pipeline.max_logprob_gap * (_LEEWAY if is_by_design else 1):
        raise ServiceError(
            Fault.FATAL,
            f"The trainer's logprobs differ from the sampler's by {gap:.2f} nats a token, so the step was not "
            "committed. Check that both have the same model, tokenizer and precision. If the sampler's was wrong, "
            "start a new run. pipeline.max_logprob_gap is the limit.",
        )
