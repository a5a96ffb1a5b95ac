"""`tgrpo eval`"""

from app.cli.evaluate import compare, fact, generate, grounded, healthbench, score
from app.cli.options import command_group

evaluate = command_group(
    generate.generate,
    score.score,
    fact.fact,
    compare.compare,
    healthbench.healthbench,
    grounded.grounded,
    help="Benchmarks and comparisons.",
)
