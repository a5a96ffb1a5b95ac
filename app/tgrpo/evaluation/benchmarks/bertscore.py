"""BERTScore, from the bert-score package of the `local` extra."""

from collections.abc import Sequence

from tgrpo.core.errors import InputError
from tgrpo.core.text import excerpt


def bert_scores(model: str, answers: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
    """Returns the F1 against each answer's best reference. A blank answer scores 0."""
    import bert_score

    given = [index for index, answer in enumerate(answers) if answer and any(references[index])]
    if not given:
        return [0.0] * len(answers)
    try:
        pairs = [answers[index] for index in given], [list(filter(None, references[index])) for index in given]
        _, _, f1 = bert_score.score(
            *pairs, model_type=model, num_layers=bert_score.utils.model2layers[model.rpartition("/")[2]]
        )
    except (KeyError, OSError) as error:
        raise InputError(
            f"--bertscore {model}: bert-score does not know it, or cannot load it: {excerpt(str(error))}"
        ) from None
    found = dict(zip(given, f1.tolist(), strict=True))
    return [found.get(index, 0.0) for index in range(len(answers))]
