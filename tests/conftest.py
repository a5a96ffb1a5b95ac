import os
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from hypothesis import settings

from tests.harness import RedisServer, Workspace
from tests.standin import MODEL, StandIn, trio
from tgrpo.core import registry
from tgrpo.core.errors import ServiceError
from tgrpo.core.records import Question, Rubric
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import JudgeSettings
from tgrpo.core.settings.environment import Environment
from tgrpo.models.tokenizer import load_tokenizer
from tgrpo.runtime.calls import Timing, caller

os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side, and torch's idle threads would spin
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

QUESTION = Question(id="1", query="Why?", rubrics=[Rubric(description="Gives the cause.", importance="critical")])
WORSE, BETTER = "[[q=-1.50 #a]] worse", "[[q=+1.50 #b]] better"
SAVED_AS = {
    "plain": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be without a mark": lambda text: text.encode("utf-16-be"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
}
saved_as = pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)


def file_with(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


async def fault_of(call):
    with pytest.raises(ServiceError) as error:
        await call
    return error.value.fault


class Meter:
    timing = Timing(patience_seconds=300)

    def __init__(self):
        self.usage, self.pauses = defaultdict(Usage), []

    async def admit(self, call):
        pass

    def settle(self, call):
        pass

    async def slow_down(self, call, retry_after):
        self.pauses.append(retry_after)
        return 0

    def record(self, service, usage):
        self.usage[service] += usage


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """No test sees the developer's keys, addresses or .env, and none leaves variables behind."""
    before = dict(os.environ)
    for name in set(Environment.model_fields) - {"tgrpo_test_data"}:
        os.environ.pop(name.upper(), None)
    monkeypatch.chdir(tmp_path)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture(scope="session")
def tokenizer():
    return load_tokenizer(MODEL)


@pytest.fixture
def standin():
    """Every test that trains on it is audited for shifted tokens, and for training past the end token."""
    with StandIn() as server:
        yield server
    assert not +server.trio.faults


@pytest.fixture
def lower_trainer_logprobs(standin, monkeypatch):
    """Gives a function that puts the trainer's logprobs so many nats below the sampler's."""
    apply, logprobs_of = standin.trio.apply, trio.logprobs_of

    def lower(nats):
        async def with_another_model(*event):
            with monkeypatch.context() as patch:
                patch.setattr(trio, "logprobs_of", lambda *tokens: [value - nats for value in logprobs_of(*tokens)])
                return await apply(*event)

        standin.trio.apply = with_another_model

    return lower


@pytest.fixture
def environment(standin):
    """The stand-in's variables, for clients in the test's own process."""

    def with_changes(**changes):
        return Environment(**{name.lower(): value for name, value in standin.environment().items()} | changes)

    return with_changes


@pytest.fixture
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def keyless(tmp_path):
    with Workspace(tmp_path) as workspace:
        yield workspace


@pytest.fixture
def local(tmp_path):
    with Workspace(tmp_path, torch=True) as workspace:
        yield workspace


@pytest.fixture
def hosted(keyless, standin):
    """A workspace with questions, whose services are the stand-in."""
    keyless.environment |= standin.environment()
    keyless.write_questions()
    return keyless


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("TGRPO_TEST_DATA")
    if not folder:
        pytest.skip("TGRPO_TEST_DATA does not name a folder of public data")
    return Path(folder)


@pytest.fixture(scope="session")
def tokenizer_folder(tokenizer):
    return Path(snapshot_download(MODEL, local_files_only=True, allow_patterns=["tokenizer*"]))


@pytest.fixture(scope="session")
def make_model(tmp_path_factory, tokenizer_folder):
    """A tiny model of a real architecture, with random weights and a real tokenizer."""

    def make(kind="llama", **changes):
        from tests.architectures import save_tiny

        folder = save_tiny(kind, tmp_path_factory.mktemp(kind), vocab_size=49152, **changes)
        for file in tokenizer_folder.glob("tokenizer*"):
            shutil.copy(file, folder)
        return str(folder)

    return make


@pytest.fixture(scope="session")
def tiny_model(make_model):
    return make_model()


@pytest.fixture
async def meter():
    token = caller.set(meter := Meter())
    yield meter
    caller.reset(token)


@pytest.fixture
def judge(standin, environment, meter):
    def make(backend, max_input_tokens=30_000, **changes):
        address = {"tournament_judge_api_url": f"{standin.url}/v1"} if backend == "chat" else {}
        settings = JudgeSettings(backend=backend, model="m", max_input_tokens=max_input_tokens)
        return registry.load("judges", backend)(settings, environment(**address | changes))

    return make
