"""What would leak, or pass a limit, is refused before anything is sent."""

import asyncio
import os
import stat
from pathlib import Path

import pytest

import tgrpo
from tests.conftest import BETTER, WORSE
from tgrpo.agents.jobs import ROLLOUT, SERVED
from tgrpo.api import serve
from tgrpo.core.errors import InputError
from tgrpo.core.private_folders import cache_folder
from tgrpo.core.records import ToolCall
from tgrpo.core.schema import Usage
from tgrpo.core.settings.config import Config
from tgrpo.core.settings.environment import Environment
from tgrpo.core.settings.requirements import capabilities_of, lacks
from tgrpo.core.settings.secrets import filled, refuse_literal_secrets, shareable_settings
from tgrpo.models.tags import BROWSE
from tgrpo.rewards.jobs import FIRST_RUBRICS, MATCH, SCORE
from tgrpo.runtime.spend import left_out
from tgrpo.session.configuring import Invocation
from tgrpo.session.prices import missing_prices
from tgrpo.session.private_redis import private_redis
from tgrpo.session.workers import missing_here
from tgrpo.tools.addresses import web_address
from tgrpo.tools.jobs import LOOK_UP
from tgrpo.tools.toolbox import make_toolbox
from tgrpo.training.authoring import WRITE_QUESTIONS
from tgrpo.training.jobs import training_kinds

GROUP = {"query": "Why?", "rubrics": ["Is right."], "answers": [WORSE, BETTER]}
CAP = {"budget.max_cost": 5, "prices.judge.input": 1}


def config_of(settings):
    return Invocation.from_python(None, settings).config()


@pytest.mark.parametrize(
    ("settings", "jobs", "unpriced"),
    [
        ({}, None, "reader, sampler, search, trainer"),
        ({}, [WRITE_QUESTIONS], "teacher"),
        ({"prices.teacher.call": 0}, [WRITE_QUESTIONS], ""),
        ({}, [MATCH, SCORE], ""),
        ({}, [LOOK_UP, FIRST_RUBRICS], "rubrics, search"),
        ({"task.kind": "chat"}, [ROLLOUT], "sampler"),
        ({"policy.backend": "local"}, [SERVED], "sampler"),
        ({"policy.backend": "local", "tools.search": "corpus", "tools.index": "i"}, None, ""),
        ({"policy.backend": "local", "tools.search": "searxng", "tools.extra": "stock"}, None, "reader, tools"),
    ],
)
def test_a_cost_limit_needs_a_price_for_each_paid_service(settings, jobs, unpriced):
    config = config_of(CAP | settings)
    said = missing_prices(Environment(jina_api_key="key"), config, jobs or training_kinds(config))
    assert "".join(said).partition("for: ")[2].partition(".")[0] == unpriced


def test_the_limit_is_refused_on_a_shared_pool_too_but_not_for_stored_zeros():
    pool, config = Environment(tgrpo_redis_url="redis://127.0.0.1:1"), config_of(CAP)
    assert "--set prices.teacher.output=" in missing_here(pool, config, [WRITE_QUESTIONS])[0]
    stored = config_of(CAP | {f"prices.teacher.{unit}": 0 for unit in ("call", "input", "output")})
    assert not missing_here(pool, stored, [WRITE_QUESTIONS])


def test_nothing_is_paid_for_under_a_limit_that_cannot_hold(standin):
    os.environ.update(standin.environment())
    with pytest.raises(InputError, match="without a price for: judge"):
        tgrpo.rank([GROUP], settings={"budget.max_cost": 1e-6, "prices.search.call": 1})
    assert not standin.world.calls


def test_a_cost_names_the_services_that_it_leaves_out():
    spend = dict.fromkeys(("judge", "sampler", "scholar", "search", "mine"), Usage(calls=1))
    assert left_out(spend, config_of(CAP | {"prices.search.call": 0})) == ", without mine, sampler (no price)"


@pytest.mark.parametrize(
    "values",
    [
        {"plugins.wiki.token": "s3cret"},
        {"plugins": {"wiki": {"servers": [{"accessToken": "s3cret"}]}}},
        {"plugins.db.url": "postgres://me:s3cret@db/stock"},
        {"plugins.db.url": "postgres://me:s3cret@${HOST}/stock"},
        {"plugins.db.dsn": "host=db password=s3cret"},
        {"plugins.db.password": 123456},
        {"plugins.maps.key": "s3cret-0123456789abcdef"},
        {"judge.extra_body": {"headers": {"Authorization": "Basic s3cret"}}},
        {"teacher.extra_body.X-API-Key": "s3cret"},
        {"evaluator.extra_body.hook": "https://example.org/?access_token=s3cret"},
        {"rubrics.extra_body.api_keys": ["s3cret"]},
    ],
)
def test_a_literal_secret_is_refused_without_being_shown(values):
    with pytest.raises(InputError, match=r"my\.toml: .* write '\$\{\w+\}'") as error:
        refuse_literal_secrets("my.toml", values)
    assert "s3cret" not in str(error.value)


def test_other_settings_pass_and_variables_are_read():
    table = {"max_tokens": 5, "eos_token": "</s>", "sort_key": "name", "tokenizer": "gpt2", "use_token": True}
    named = {"token": "Bearer ${WIKI}", "url": "postgres://me:${WIKI}@db", "form": "$${WIKI}"}
    os.environ["WIKI"] = "value-of-wiki"
    refuse_literal_secrets("my.toml", {"plugins.wiki": table | named})
    read = {"token": "Bearer value-of-wiki", "url": "postgres://me:value-of-wiki@db", "form": "${WIKI}"}
    assert filled("plugins.wiki", table | named) == table | read


def test_settings_from_elsewhere_read_only_the_variables_that_were_allowed():
    os.environ.update(AWS_SECRET_ACCESS_KEY="not-for-strangers", WIKI="value-of-wiki")
    refuse_literal_secrets("my.toml", {"plugins.wiki.token": "${WIKI}"})
    for name in ("AWS_SECRET_ACCESS_KEY", "WIKI"):
        config = Config(judge={"backend": "jev", "extra_body": {"user": f"${{{name}}}"}})
        assert f"{name} is not set, or not allowed" in lacks(capabilities_of(Environment()), config, ["judge"])[-1]
        with pytest.raises(InputError, match="TGRPO_SETTING_VARIABLES"):
            filled("judge.extra_body", config.judge.extra_body)
    os.environ["TGRPO_SETTING_VARIABLES"] = "OTHER, WIKI"
    assert filled("judge.extra_body", config.judge.extra_body) == {"user": "value-of-wiki"}


def test_an_older_runs_literal_is_used_but_not_shared():
    config = Config(plugins={"db": {"password": "s3cret", "rows": 3}})
    assert filled("plugins.db", config.plugins["db"])["password"] == "s3cret"
    assert shareable_settings(config)["plugins"] == {"db": {"password": "${PLUGINS_DB_PASSWORD}", "rows": 3}}


PRIVATE = [
    "https://me:pw@example.org/",
    "https://token@example.org",
    "https://example.org/?next=ftp%3A//me%3Apw%40example.org",
    "https://example.org/f?X-Amz-Signature=0123456789abcdef0",
    "https://example.org/f?a=1&access_token=abc",
    "https://example.org/f?sv=1&sig=aB3%2FaB3aB3aB3aB3aB3%3D",
    "https://example.org/eyJhbGciOiJIUzI1.eyJzdWIiOiIxMjM0.c2ln",
    "http://localhost:8000",
    "http://127.0.0.1/",
    "10.1.2.3",
    "http://172.16.0.1",
    "http://192.168.1.1:80/a",
    "http://169.254.1.1",
    "http://100.64.0.1",
    "http://[::1]/",
    "http://[fd00::1]/",
    "http://127.1",
    "http://0x7f.0.0.1",
    "http://0177.0.0.1",
    "http://2130706433",
    "http://wiki/",
    "http://wiki./",
    "http://printer.LOCAL.",
    "https://git.corp.internal/x",
    "http://nas.home.arpa",
    "http://10.0.0.1.nip.io",
    "http://１０.0.0.1",
    "file:///etc/hosts",
    "ftp://example.org/",
]


@pytest.mark.anyio
async def test_a_private_address_is_not_sent_to_the_reader(standin, environment, meter):
    tools = make_toolbox(Config(), environment())
    for address in PRIVATE:
        seen = await tools.use(ToolCall(BROWSE, address))
        assert (seen.failed, "address" in seen.body) == (True, True), address
    assert not standin.world.requests["reader"]


@pytest.mark.parametrize(
    "address",
    ["https://example.org/@me?key=tides&page_token=a1", "https://local.example.org:8443/internal", "https://163.com/"],
)
def test_a_public_address_stays_as_it_is(address):
    assert web_address(address) == address


@pytest.mark.anyio
async def test_only_the_owner_can_read_the_cache_and_the_private_redis():
    cache_folder().chmod(0o755)
    assert stat.S_IMODE(cache_folder().stat().st_mode) == 0o700
    async with private_redis() as url:
        folder = Path(url.removeprefix("unix://")).parent
        assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}


@pytest.mark.anyio
@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "example.org"])
async def test_serving_beyond_this_machine_needs_a_key(host, monkeypatch):
    monkeypatch.setattr(serve, "listen", lambda *_: pytest.fail("it listened"))
    with pytest.raises(InputError, match="TGRPO_SERVE_API_KEY"):
        await serve.serve_agent(Invocation.from_python(None, None), None, host, 0, " ", asyncio.Event())


@pytest.mark.anyio
async def test_serve_refuses_a_budget(standin):
    os.environ.update(standin.environment())
    invocation = Invocation.from_python(None, {"budget.max_calls": 5})
    with pytest.raises(InputError, match=r"--set budget\.max_calls=none"):
        await serve.serve_agent(invocation, None, "127.0.0.1", 0, "", asyncio.Event())


@pytest.mark.parametrize(
    ("part", "settings", "variable", "own"),
    [
        ("judge", {"judge.model": "gpt-4.1-mini"}, "TOURNAMENT_JUDGE_API_URL", "jev-2"),
        ("judge", {"judge.backend": "openai", "judge.model": "claude-sonnet-4"}, "OPENAI_BASE_URL", "o4-mini"),
        ("evaluator", {"evaluator.model": "gpt-4.1"}, "RACE_JUDGE_API_URL", "deepseek-chat"),
        ("teacher", {"teacher.model": "deepseek-chat"}, "OPENAI_BASE_URL", "ft:gpt-4.1:me::1"),
        ("rubrics", {"rubrics.model": "Qwen/Qwen3-32B"}, "OPENAI_BASE_URL", "gpt-5"),
    ],
)
def test_a_key_does_not_go_to_the_default_vendor_for_anothers_model(part, settings, variable, own):
    keys = dict.fromkeys(("tournament_judge_api_key", "race_judge_api_key", "openai_api_key"), "key")

    def missing(changes, **addresses):
        return lacks(capabilities_of(Environment(**keys, **addresses)), config_of(settings | changes), [part])

    assert f"Set {variable} to" in missing({})[0]
    assert not missing({f"{part}.model": own})
    assert not missing({}, **{variable.lower(): "http://127.0.0.1:1/gateway"})


def test_a_missing_key_of_the_default_judge_points_to_the_one_at_hand():
    here = capabilities_of(Environment()).model_copy(update={"variables": {"OPENAI_API_KEY"}})
    (problem,) = lacks(here, Config(judge={"backend": "jev"}), ["judge"])
    assert ("TOURNAMENT_JUDGE_API_KEY is not set" in problem, "judge.backend=openai" in problem) == (True, True)
