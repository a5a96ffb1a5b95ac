"""`tgrpo eval`"""

import typer

from app.cli.evaluate import compare, fact, generate, grounded, healthbench, score

evaluate = typer.Typer(help="Benchmarks and comparisons.", no_args_is_help=True)
for command in (generate.generate, score.score, fact.fact, compare.compare, healthbench.healthbench, grounded.grounded):
    evaluate.command()(command)
