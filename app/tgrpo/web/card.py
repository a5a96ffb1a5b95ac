"""The card of an exported agent: how it was trained, and how to use it."""

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from tgrpo.core.settings.config import Config
from tgrpo.core.text import printable
from tgrpo.core.version import __version__
from tgrpo.models.native.formats import ToolFormat
from tgrpo.models.portable import Layout
from tgrpo.rewards.base import method_named
from tgrpo.training.validations import TRAINED_ON, WIN_RATE, describe

TWO_ADAPTERS = (
    "The adapter has the keys that vLLM and AutoModelForImageTextToText look for. AutoModelForCausalLM loads this "
    "model under other keys, so for that, use the copy in text-only/."
)
_USES = {
    "adapter": """```python
import peft, transformers

base = transformers.{loader}.from_pretrained({base!r}, dtype="float32")
base.generation_config = transformers.GenerationConfig.from_pretrained("FOLDER")
model = peft.PeftModel.from_pretrained(base, "FOLDER")
```""",
    "merged": """```python
import transformers

model = transformers.{loader}.from_pretrained("FOLDER")
```

The weights are in float32. In bfloat16, part of a small update is rounded away.""",
    "hosted": "The weights are not in this folder, so it works only while the service keeps them. "
    "To fetch them, {how}.",
    "base": "No step changed the weights, so these are the base model's.",
}
_WITH_TGRPO = '```sh\ntgrpo serve --checkpoint FOLDER\ntgrpo ask "A question?" --checkpoint FOLDER\n```'
_FOR_AN_AGENT = """```sh
tgrpo serve --model-only --checkpoint FOLDER
```

Then point your agent at `http://127.0.0.1:8000/v1`. `chat_template.jinja` is the template that it was trained with."""
_WITH_INDEX = "`index/` holds the whole text of the documents that it searches."
_WITHOUT_INDEX = "The documents that it searches are not here. To name their index, add `--set tools.index=FOLDER`."
_PROTOCOL = """The model expects `system_prompt.txt` as its system message. It calls a tool by writing
`<call_tool name="NAME">arguments</call_tool>`. Stop there, append `\\n<tool_output>\\nRESULT\\n</tool_output>\\n`
to the same assistant message, and let it go on until it has written `<answer>...</answer>`.
`tools.json` defines the tools."""


def _code(value: object) -> str:
    """Returns outside text as inline code, so that it is never read as Markdown or HTML."""
    return "`" + printable(" ".join(str(value).split())).replace("`", "'").replace("|", "/") + "`"


def vllm_command(config: Config, weights: str, form: ToolFormat | None, *, reasons: bool) -> str:
    """Returns the command that serves an export with its own template, and the parsers that read its replies."""
    rank = next(size for size in (8, 16, 32, 64, 128, 256, 320, 512, 2**31) if size >= config.policy.lora_rank)
    flags = [["vllm", "serve", "FOLDER" if weights == "merged" else config.policy.base_model]]
    if weights not in ("merged", "base"):
        flags.append(["--enable-lora", "--lora-modules", "trained=FOLDER", "--max-lora-rank", str(rank)])
    flags.append(["--chat-template", "FOLDER/chat_template.jinja", "--generation-config", "FOLDER"])
    if config.policy.template_options:  # its parser of reasoning reads them too
        flags.append(["--default-chat-template-kwargs", json.dumps(config.policy.template_options)])
    if form:
        flags.append(
            ["--enable-auto-tool-choice", "--tool-call-parser", form.vllm_parser or "PARSER_OF_THE_BASE_MODEL"]
        )
    if form and reasons and form.vllm_reasoning_parser:
        flags.append(["--reasoning-parser", form.vllm_reasoning_parser])
    return " \\\n  ".join(printable(shlex.join(line)).replace("`", "").replace("\n", " ") for line in flags)


def card(
    config: Config,
    step: int,
    weights: str,
    history: Sequence[Mapping[str, float]],
    how: str,
    vllm: str,
    layout: Layout,
    *,
    with_index: bool = False,
) -> str:
    """`history` has the metrics of the steps up to `step`, and then those of its validation, if they are known."""
    reward, judged = config.reward, method_named(config.reward.method).needs_judge
    tools, is_for_an_agent = config.tool_names, config.task.kind == "agent"
    facts = {
        "Base model": _code(config.policy.base_model),
        "Method": f"Tournament-GRPO in tgrpo {__version__}, with a LoRA of rank {config.policy.lora_rank}",
        "Trained on": _code(config.policy.backend),
        "Warm start": _code(Path(config.warm_start.path).name) if config.warm_start.path else "none",
        "Questions": _code(Path(config.data.path).name),
        "Steps": f"{step}, each of {config.data.questions_per_batch} questions x {config.rollout.group_size} rollouts",
        "Learning rate": f"{config.optimizer.learning_rate:g}",
        "Reward": _code(reward.method) + (f", judged by {_code(config.judge.model)}" if judged else ""),
        "Tools": ", ".join(map(_code, tools))
        or ("those of the agent that it was trained through" if is_for_an_agent else "none"),
    }
    if steps := [metrics for metrics in history if "reward/format" in metrics]:
        facts["Valid format"] = (
            f"{steps[0]['reward/format']:.0%} in the first step, {steps[-1]['reward/format']:.0%} in the last"
        )
    if not (validated := [metrics for metrics in history if WIN_RATE in metrics]):
        facts["Held-out win rate against its start"] = "not measured"
    elif validated[-1].get(TRAINED_ON) == 0:
        facts["Held-out win rate against its start"] = f"{describe(validated[-1])}, by the training reward"
    else:
        facts["Win rate against its start"] = f"{describe(validated[-1])}, on questions that it may have trained on"
    front = {"base_model": config.policy.base_model, "library_name": "transformers" if weights == "merged" else "peft"}
    servers = ", ".join(map(_code, dict.fromkeys(tool.server for tool in config.tools.definitions)))
    loader = "AutoModelForImageTextToText" if layout.has_vision_tower else "AutoModelForCausalLM"
    parts = [
        "\n".join(["---", *(f"{name}: {json.dumps(value)}" for name, value in front.items()), "---"]),
        f"# {_code(config.run.name)}, step {step}",
        "\n".join(["| | |", "|---|---|", *(f"| {name} | {value} |" for name, value in facts.items())]),
        "`agent.json` has every setting.",
        "## With tgrpo",
        _FOR_AN_AGENT if is_for_an_agent else _WITH_TGRPO,
        f"It needs an mcp.json that defines {servers}." if servers else "",
        (_WITH_INDEX if with_index else _WITHOUT_INDEX) if config.tools.index else "",
        "## Without tgrpo",
        _USES[weights].format(base=config.policy.base_model, how=how, loader=loader),
        TWO_ADAPTERS if weights == "adapter" and layout.layers_at else "",
        f"To serve it with vLLM:\n\n```sh\n{vllm}\n```" if weights != "base" or config.is_native else "",
        _PROTOCOL if tools and not config.is_native else "",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
