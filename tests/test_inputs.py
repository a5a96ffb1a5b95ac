"""Users' files and settings: ordinary ones work, and broken ones are named."""

import json
import os
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import write_jsonl
from tgrpo.data.questions import read_questions
from tgrpo.data.screening import overlong
from tgrpo.data.transcripts import read_demonstrations
from tgrpo.errors import InputError
from tgrpo.files import json_line, read_rows
from tgrpo.records import Message, Question, Rubric
from tgrpo.scrubbing import scrub
from tgrpo.settings.config import Config
from tgrpo.settings.environment import Environment, load_environment
from tgrpo.settings.loading import SHIPPED, build_config, file_layer, flag_layers, set_layer
from tgrpo.settings.requirements import capabilities_of, lacks
from tgrpo.tasks.research import RESEARCH
from tgrpo.text import printable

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
RUBRIC = {"title": "T", "description": "D", "dimension": "Depth", "importance": "critical"}


def file_with(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def config_from(*assignments, file="recipe", **environment):
    return build_config([file_layer(file), set_layer(assignments)], Environment(**environment))


@saved_as
def test_data_as_people_save_it(save):
    text = '{"Query": "潮\u2028汐?", "RUBRICS": "Is right."}\n{"id": 7.0, "query": "Why?", "rubrics": null}\n'
    assert read_questions(file_with("data.JSONL", save(text))) == [
        Question(id="0", query="潮\u2028汐?", rubrics=[Rubric(description="Is right.")]),
        Question(id="7", query="Why?"),
    ]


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


def test_both_schemas_in_all_three_formats():
    recipe = {"id": "6259", "query": "Why?", "rubrics": [RUBRIC], "data_source": "x"}
    authors = {"reward_model": {"ground_truth": {"query": "Why?", "rubrics": [RUBRIC]}}, "extra_info": {"index": 6259}}
    for row in (recipe, authors):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), "data.parquet")
        files = [Path("data.parquet"), write_jsonl("a.jsonl", [row]), file_with("a.json", json.dumps([row], indent=2))]
        assert [read_questions(file) for file in files] == [[Question(id="6259", query="Why?", rubrics=[RUBRIC])]] * 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"query": "a"}\n\n{"query": "b"\n{"query": "c"}', "line 3: not valid JSON"),
        ('[\n{"query": "a"},\n{"query" "b"}]', "line 3: not valid JSON"),
        ('{"query": "a"}\n{"question": "b"}', 'line 2: "query" must .* has: question'),
        ('{"query": "a", "rubric": "b"}', 'Did you mean "rubrics"'),
        ('{"query": "a", "rubrics": [{"points": 1}]}', "line 1, rubric 1"),
        ('{"query": "\\ud800"}', "line 1: unusable JSON"),
        ('{"query": "a"}\n"b"', "line 2: expected a JSON object"),
        ("[" * 100_000, "line 1: unusable JSON"),
        (b'{"query": "a"}\n{"query": "caf\xe9"}', "line 2: this is not UTF-8"),
        (b"PAR1 cut short", "damaged Parquet"),
        ("\n", "holds no rows"),
    ],
    ids=range(11),
)
def test_broken_data_is_named(content, message):
    with pytest.raises(InputError, match=message):
        read_questions(file_with("data.jsonl", content))


def test_a_huge_file_is_refused_unread():
    os.truncate(file_with("huge.jsonl", ""), 2**30)
    with pytest.raises(InputError, match="over the limit of 500 MB"):
        read_questions(Path("huge.jsonl"))


@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.text()), min_size=1))
def test_written_lines_read_back(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "rows.jsonl"
    path.write_bytes(b"".join(map(json_line, rows)))
    assert [row for _, row in read_rows(path)] == rows
    assert len(path.read_text().splitlines()) == len(rows)


def test_a_warm_start_may_not_teach_a_broken_format():
    with pytest.raises(InputError, match=r"line 1: .* \(no_search\)"):
        read_demonstrations(
            write_jsonl("warm.jsonl", [{"query": "a", "transcript": "<think>a</think><answer>b</answer>"}]), RESEARCH
        )


def test_the_authors_validation_file(public_data, tokenizer):
    questions = read_questions(public_data / "train_new_val_05.parquet")
    skipped = overlong(questions, tokenizer, RESEARCH, RESEARCH.system_prompt, 4096)
    assert (len(questions), [len(questions[index].query) > 56_000 for index in skipped]) == (441, [True])


@given(words=st.lists(st.sampled_from(["a ", "潮", "<|im_end|>", "🌊"]), max_size=60), limit=st.integers(10, 150))
def test_the_length_filter_is_exact(tokenizer, words, limit):
    query = "".join(words)
    too_long = len(tokenizer.encode(tokenizer.render("s", [Message(role="user", content=query)]))) > limit
    assert overlong([Question(id="", query=query)], tokenizer, RESEARCH, "s", limit) == [0] * too_long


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
        ("budget.max_cost=5", "needs prices"),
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


def test_shipped_configs_load_and_the_recipe_is_the_default():
    configs = {file.stem: config_from(file=file.stem) for file in SHIPPED.glob("*.toml")}
    assert {"demo", "smoke", "recipe", "paper", "fast"} <= set(configs)
    assert configs["recipe"].model_dump(exclude={"run", "judge", "evaluator"}) == Config().model_dump(
        exclude={"run", "judge", "evaluator"}
    )


def test_a_saved_trio_login_counts_as_a_key(tmp_path):
    os.environ["HOME"] = str(tmp_path)
    assert "PYTRIO_API_KEY is not set" in lacks(capabilities_of(Environment()), config_from(), ["policy"])[0]
    (tmp_path / ".pytrio").mkdir()
    file_with(".pytrio/config.toml", 'api_key = "saved-key-123"')
    assert lacks(capabilities_of(Environment()), config_from(), ["policy"]) == []
    assert scrub("saved-key-123") == "[hidden]"


def test_control_codes_are_shown_not_obeyed():
    assert printable("a\x1b[2J\rb\n潮") == "a\\x1b[2J\\rb\n潮"
