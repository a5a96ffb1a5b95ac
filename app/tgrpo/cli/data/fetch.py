"""`tgrpo data prepare` and `tgrpo data healthbench`"""

from pathlib import Path
from typing import Annotated

import typer

from tgrpo.cli.console import errors, plain
from tgrpo.cli.lifecycle import start
from tgrpo.data import healthbench as tourno
from tgrpo.data import prepare as recipe
from tgrpo.policy.tokenizer import load_tokenizer
from tgrpo.runs.folder import writing_to
from tgrpo.settings.config import DataSettings, PolicySettings


def prepare(
    output_dir: Annotated[Path, typer.Option(help="Where the files go.")] = Path("datasets"),
    base_model: Annotated[str, typer.Option(help="Whose tokenizer measures prompts.")] = PolicySettings().base_model,
    max_prompt_tokens: Annotated[
        int, typer.Option(min=1, help="Longer prompts are left out.")
    ] = DataSettings().max_prompt_tokens,
    base_url: Annotated[
        str | None, typer.Option(help="A mirror of the authors' repository.", show_default="TGRPO_DATA_URL")
    ] = None,
) -> None:
    """Download, verify and filter the recipe's questions, prompts and benchmark."""
    environment = start()
    tokenizer = load_tokenizer(base_model, environment.tgrpo_model_hub)
    with writing_to(output_dir):
        for line in recipe.prepare(
            output_dir, base_url or environment.tgrpo_data_url or recipe.BASE_URL, tokenizer, max_prompt_tokens
        ):
            errors.print(plain(line))


def healthbench(
    output_dir: Annotated[Path, typer.Option(help="Where the files go.")] = Path("datasets/healthbench"),
    base_url: Annotated[
        str, typer.Option(help="A mirror of TournO's repository.", show_default=False)
    ] = tourno.BASE_URL,
) -> None:
    """Download HealthBench, in TournO's train, val and test splits."""
    start()
    with writing_to(output_dir):
        for line in tourno.fetch_healthbench(output_dir, base_url):
            errors.print(plain(line))
