"""Users' configs and variables: ordinary ones work, and broken ones are named."""

import os
from pathlib import Path

import pytest

from tests.conftest import file_with, saved_as
from tests.harness import train
from tgrpo.core.errors import InputError
from tgrpo.core.scrubbing import scrub
from tgrpo.core.settings.environment import Environment, load_environment
from tgrpo.core.settings.loading import SHIPPED, build_config, file_layer, flag_layers, set_layer
from tgrpo.core.settings.requirements import capabilities_of, lacks
from tgrpo.session.configuring import Invocation


def config_from(*assignments, file="recipe", **environment):
    return Invocation(Environment(**environment), file, (set_layer(assignments),)).config()


@saved_as
def test_a_config_as_people_save_it(save):
    file_with("mine.toml", save('[Policy]\nBackend = "Local"\n[swanlab]\nproject = "a\u2028b"\n'))
    config = config_from(file="mine.toml")
    assert (config.policy.backend, config.swanlab.project, config.run.name) == ("local", "a\u2028b", "mine")


@saved_as
def test_a_dotenv_as_people_save_it(save):
    text = "export deepseek_api_key = 'sk-123456789' # mine\nTOURNAMENT_JUDGE_BACKEND=Chat\nJINA_API_KEY=\n"
    text += 'JINA_READER_PROXY=127.0.0.1:7890\nTOURNAMENT_JUDGE_MODEL_NAME="a\u2028b"\nUNRELATED=1\n'
    environment = load_environment(file_with(".env", save(text)))
    assert environment.deepseek_api_key.get_secret_value() == "sk-123456789"
    assert (environment.tournament_judge_backend, environment.tournament_judge_model_name) == ("chat", "a\u2028b")
    assert (environment.jina_reader_proxy, environment.rate_limits()["reader"]) == ("http://127.0.0.1:7890", 20)
    assert scrub("key sk-123456789.") == "key [hidden]."


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("pipeline.max_stalenes=1", "--set: unknown setting .* Did you mean pipeline.max_staleness"),
        ("learning_rate=1", "Did you mean optimizer.learning_rate"),
        ("rollout.group_size=1", "rollout.group_size = '1': .* greater than or equal to 2"),
        ("optimizer.learning_rate=nan", "finite number"),
        ("judge.backend=gpt", "choose from jev, chat, openai"),
        ("run.name=../elsewhere", "--run-name"),
        ("policy.lora_rank=128", "4 to 64"),
        ("tools.index=index", "is for tools.search = corpus"),
        ("optimizer.lr=1", "Did you mean optimizer.learning_rate"),
        ("nonsense", "write key=value"),
    ],
)
def test_a_wrong_setting_is_named(assignment, message):
    with pytest.raises(InputError, match=message):
        config_from(assignment)


def test_a_wrong_config_file_is_named():
    with pytest.raises(InputError, match=r"mine\.toml: unknown setting polcy\.seed\. Did you mean policy\.seed"):
        config_from(file=str(file_with("mine.toml", "[polcy]\nseed = 1")))
    with pytest.raises(InputError, match="line 2"):
        config_from(file=str(file_with("mine.toml", "[policy]\nseed = = 1")))
    with pytest.raises(InputError, match="Did you mean smoke"):
        config_from(file="smok")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A=1\n\nDEEPSEEK_API_KEY sk-123456789", r"\.env, line 3"),
        ("DEEPSEEK_APIKEY=sk-123456789", "Did you mean DEEPSEEK_API_KEY"),
        ("TGRPO_REDIS=sk-123456789", "Did you mean TGRPO_REDIS_URL"),
        ("TGRPO_REDIS_URL=sk-123456789", "TGRPO_REDIS_URL: write a full address"),
        ("JINA_API_KEY=sk-123456789 密", "JINA_API_KEY: a key holds no spaces"),
    ],
)
def test_a_wrong_variable_is_named_without_its_value(text, message):
    with pytest.raises(InputError, match=message) as error:
        load_environment(file_with(".env", text))
    assert "sk-1" not in str(error.value)


def test_later_layers_win_and_the_shell_beats_the_dotenv():
    layers = [
        file_layer("smoke"),
        *flag_layers({"max_steps": 5, "seed": 1, "data": None}),
        set_layer(["policy.seed=2"]),
    ]
    config = build_config(layers, Environment())
    assert (config.data.questions_per_batch, config.run.max_steps, config.policy.seed) == (1, 5, 2)
    os.environ["JINA_RATE_LIMIT_RPM"] = "7"
    assert load_environment(file_with(".env", "JINA_RATE_LIMIT_RPM=9")).rate_limits()["reader"] == 7


def test_shipped_configs_load_and_the_recipe_is_the_defaults_in_file_order():
    configs = {file.stem: config_from(file=file.stem) for file in SHIPPED.glob("*.toml")}
    assert {"demo", "smoke", "recipe", "paper", "fast"} <= set(configs)
    differing = configs["recipe"].model_dump(exclude={"judge", "evaluator"}, exclude_defaults=True)
    assert differing == {"data": {"shuffle": False}}


def test_a_saved_trio_login_counts_as_a_key(tmp_path):
    os.environ["HOME"] = str(tmp_path)
    assert "PYTRIO_API_KEY is not set" in lacks(capabilities_of(Environment()), config_from(), ["policy"])[0]
    (tmp_path / ".pytrio").mkdir()
    file_with(".pytrio/config.toml", 'api_key = "saved-key-123"')
    assert lacks(capabilities_of(Environment()), config_from(), ["policy"]) == []
    assert scrub("saved-key-123") == "[hidden]"


def test_open_settings_keep_their_case_and_types_and_merge_by_field():
    file_with("mine.toml", "[judge.extra_body]\ntopK = 5\nchat_template_kwargs = {a = 1}\n")
    assignments = ["judge.extra_body.chat_template_kwargs.enable_thinking=False", 'evaluator.extra_body={"seed": "7"}']
    config = config_from(*assignments, "policy.template_options={ effort = 'low' }", file="mine.toml")
    assert config.judge.extra_body == {"topK": 5, "chat_template_kwargs": {"a": 1, "enable_thinking": False}}
    assert (config.evaluator.extra_body, config.policy.template_options) == ({"seed": "7"}, {"effort": "low"})
    for wrong in ("judge.extra_body.stream=true", "judge.extra_body=fast"):
        with pytest.raises(InputError, match=r"--set: judge\.extra_body"):
            config_from(wrong)


@pytest.mark.parametrize("key", ["validation.path", "warm_start.path", "rollout.system_prompt", "tools.extra"])
def test_none_clears_a_setting(key):
    section, name = key.split(".")
    assert not getattr(getattr(config_from(f"{key}=none", file="demo"), section), name)


@pytest.mark.parametrize(
    ("path", "backend"), [("/v1/chat/completions", "chat"), ("/v1", "chat"), ("/v1/systemone", "jev")]
)
def test_the_judges_address_shows_its_kind(path, backend):
    config = config_from(tournament_judge_api_url=f"http://judge{path}", tournament_judge_model_name="m")
    assert (config.judge.backend, config.judge.model) == (backend, "m")


@pytest.mark.slow
def test_odd_but_valid_text_works_and_deep_nesting_is_refused(hosted):
    Path(".env").write_text("RACE_JUDGE_MODEL_NAME=modèle\nNOTE=潮", encoding="utf-8")
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert 'evaluator.model = "mod\\xe8le"' in hosted.run(*train(), "--dry-run", **ascii_locale).out
    assert "cafe\u0301" in hosted.run(*train(name="cafe\u0301"), "--dry-run").out
    for text in ("a = " + "[" * 5000, "a" + ".a" * 5000 + " = 1", "judge.extra_body" + ".a" * 300 + " = 1"):
        Path("deep.toml").write_text(text)
        said = hosted.run("train", "--config", "deep.toml", status=2).err
        assert "Traceback" not in said
        assert "deep.toml" in said
