"""`tgrpo eval`"""

from tgrpo.api import grounded
from tgrpo.api import selection as healthbench
from tgrpo.cli.evaluate import compare, fact, generate, score
from tgrpo.cli.options import command_group

evaluate = command_group(
    generate.generate,
    score.score,
    fact.fact,
    compare.compare,
    healthbench.healthbench,
    grounded.grounded,
    help="Benchmarks and comparisons.",
)
