"""`tgrpo data`"""

from tgrpo.api import data as grounded
from tgrpo.api import rubrics
from tgrpo.cli.data import fetch, index
from tgrpo.cli.options import command_group

data = command_group(
    fetch.prepare, index.index, fetch.healthbench, grounded.grounded, rubrics.rubrics, help="Fetch or build data."
)
