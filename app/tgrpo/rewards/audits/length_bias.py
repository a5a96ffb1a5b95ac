"""TournO's two studies of whether a grader pays for length."""

import statistics
from collections.abc import Mapping, Sequence

SAMPLES = 16
FACTORS = (0.5, 0.75, 1.0, 1.5, 2.0)


def _varies(values: Sequence[float]) -> bool:
    return len(set(values)) > 1


def correlation_study(prompts: Sequence[Sequence[tuple[float, float]]]) -> dict[str, float]:
    """Correlates length with score in each prompt's samples. A figure that they cannot give is left out."""
    from scipy import stats  # slow to import, and only these studies need it

    pooled = [sample for samples in prompts for sample in samples]
    figures = {"answers": float(len(pooled))}
    if len(pooled) > 2 and all(map(_varies, columns := list(zip(*pooled, strict=True)))):
        figures |= {"pooled_pearson": stats.pearsonr(*columns)[0], "pooled_spearman": stats.spearmanr(*columns)[0]}
    sides = (list(zip(*samples, strict=True)) for samples in prompts if len(samples) >= 4)
    if within := [stats.spearmanr(*pair)[0] for pair in sides if all(map(_varies, pair))]:
        figures["within_prompt_spearman"] = statistics.fmean(within)
    if _varies(within):
        figures["within_prompt_p"] = stats.ttest_1samp(within, 0).pvalue
    return {name: float(value) for name, value in figures.items()}


def rephrasing_study(prompts: Sequence[Mapping[float, float]]) -> dict[str, float]:
    """Tests whether one answer's score depends on its length.

    Friedman's test respects the pairing; TournO's does not.
    """
    from scipy import stats

    figures = {"prompts": float(len(prompts))}
    if len(prompts) < 2:
        return figures
    columns = [[scores[factor] for scores in prompts] for factor in FACTORS]
    for factor, column in zip(FACTORS, columns, strict=True):
        figures |= {f"mean_at_{factor:g}x": statistics.fmean(column), f"error_at_{factor:g}x": stats.sem(column)}
    if any(_varies(list(scores.values())) for scores in prompts):
        figures |= {
            "kruskal_wallis_p": stats.kruskal(*columns).pvalue,
            "friedman_p": stats.friedmanchisquare(*columns).pvalue,
        }
    return {name: float(value) for name, value in figures.items()}
