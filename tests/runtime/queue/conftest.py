import asyncio

import pytest

from tests.runtime.queue.rig import Rig


@pytest.fixture
async def rig(redis_server, tmp_path):
    rig = Rig(redis_server, tmp_path)
    yield rig
    rig.release.set()
    for task in rig.tasks:
        task.cancel()
    await asyncio.gather(*rig.tasks, return_exceptions=True)
