"""`tgrpo data`"""

from app.cli.data import fetch, grounded, index, rubrics
from app.cli.options import command_group

data = command_group(
    fetch.prepare, index.index, fetch.healthbench, grounded.grounded, rubrics.rubrics, help="Fetch or build data."
)
