"""Settings that are each valid, but do not go together."""

from collections.abc import Iterator

import regex

from tgrpo.core import registry
from tgrpo.core.settings.config import Config
from tgrpo.core.text import suggestion
from tgrpo.core.user_code import name_in

_BUILT_IN_TERMS = regex.compile(  # they are logged as reward/<name>, as a function is
    r"reward|mean|tournament|format|support|pointwise|exact_match|f1|overlong|has_answer|degenerate_group_rate"
    r"|(blank|identical|ties|one_position|hard_fallback|skipped|too_long|replaced)_groups|steps_without_signal"
)
_RUN_NAME = regex.compile(r"\w[\w.+=@ -]{0,99}(?<![ .])")


def conflicts_in(config: Config) -> list[str]:
    """Returns a sentence for each conflict, with its fix."""
    return [*_of_the_run(config), *_of_the_training(config), *_of_the_reward(config), *_of_the_added_terms(config)]


def _of_the_run(config: Config) -> Iterator[str]:
    if not _RUN_NAME.fullmatch(config.run.name):
        yield (
            f"--run-name {config.run.name!r}: use up to 100 letters, digits, dots, dashes or underscores. "
            "To choose the parent folder, use --output-dir."
        )
    needs_index = registry.spec("search", config.tools.search).needs_index
    if needs_index and not config.tools.index:
        yield "tools.index: corpus search needs the folder that `tgrpo data index` wrote."
    if config.tools.index and not needs_index:
        yield "tools.index is for tools.search = corpus. Set that, or clear it with --set tools.index=."
    if config.tools.extra and not config.offers_tools:
        yield f"tools.extra: the {config.task.kind} task calls none of ours. Clear it with --set tools.extra=."
    if config.task.kind == "native" and not config.tools.extra:
        yield "task.kind = native offers only the tools in tools.extra. Name some, such as an MCP server."
    if config.agent.function and config.agent.command:
        yield "Give either agent.function or agent.command. Clear the other with none."
    if config.agent.is_set and config.task.kind == "grounded":
        yield "The grounded task has its own format, so it takes no agent. Start from another config."
    if config.agent.is_set and config.rollout.system_prompt:
        yield "rollout.system_prompt: your agent sends its own. Clear it with --set rollout.system_prompt=none."
    if not config.judge.model:
        yield "judge.model: a chat judge needs a model. Set it, or TOURNAMENT_JUDGE_MODEL_NAME."


def _of_the_training(config: Config) -> Iterator[str]:
    policy, optimizer = config.policy, config.optimizer
    backend = registry.spec("policies", policy.backend)
    if (ranks := backend.lora_ranks) and policy.lora_rank not in ranks:
        yield f"policy.lora_rank: {policy.backend.title()} takes a rank from {ranks[0]} to {ranks[-1]}."
    if not backend.is_local and policy.lora_layers:
        yield "policy.lora_layers: hosted backends train all layers. Add --set policy.lora_layers=none."
    if not backend.is_local and optimizer.dual_clip:
        yield f"optimizer.dual_clip: the loss of {policy.backend} has none. Add --set optimizer.dual_clip=none."
    if optimizer.mini_batches > config.data.questions_per_batch:
        yield "optimizer.mini_batches must be at most data.questions_per_batch."
    if optimizer.decay_steps and optimizer.decay_steps <= optimizer.warmup_steps:
        yield "optimizer.decay_steps must be more than optimizer.warmup_steps."


def _of_the_reward(config: Config) -> Iterator[str]:
    reward, judge = config.reward, registry.spec("judges", config.judge.backend)
    if reward.matches and reward.schedule != "sparse":
        yield "reward.matches is for reward.schedule = sparse. Set that, or add --set reward.matches=none."
    if reward.both_orders and reward.schedule != "round_robin":
        yield "reward.both_orders is for reward.schedule = round_robin. Set that, or --set reward.both_orders=false."
    if reward.schedule == "listwise" and reward.verdicts == "soft":
        yield "reward.verdicts = soft is for matches, and listwise plays none. Add --set reward.verdicts=hard."
    chat = "Choose a chat judge, as with --set judge.backend=openai --set judge.model=gpt-4.1-mini."
    if reward.schedule == "listwise" and not judge.scores_lists:
        yield f"reward.schedule = listwise: the judge {config.judge.backend} cannot score a list. {chat}"
    if config.judge.ties and not judge.can_tie:
        yield f"judge.ties: {str(config.judge.backend).title()} always picks one answer. {chat}"
    if (config.task.kind == "grounded") != (reward.method == "grounded"):
        yield "task.kind = grounded and reward.method = grounded go together. Start from --config grace."
    if config.task.kind == "grounded" and config.judge.show_references:
        yield "judge.show_references: the grounded task has no judge. Add --set judge.show_references=false."
    if reward.method == "rubric" and config.task.kind not in ("citing", "agent"):
        yield "reward.method = rubric needs task.kind = citing. Start from --config dr-tulu."
    if config.rubrics.evolve and (
        reward.method == "grounded" or reward.is_by_reference_alone or config.data.replacements
    ):
        yield "rubrics.evolve needs a reward that uses rubrics, and data.replacements = 0."


def _of_the_added_terms(config: Config) -> Iterator[str]:
    reward, judge = config.reward, config.judge
    reads_evidence, names = registry.spec("judges", judge.backend).reads_evidence, list(map(name_in, reward.functions))
    if judge.instructions and (not reads_evidence or judge.backend not in registry.TABLES["judges"]):
        yield f"judge.instructions: the judge {judge.backend} takes none. Choose a chat judge or Jev, or clear them."
    if reward.support_weight and config.support.backend == "judge" and not reads_evidence:
        yield "support.backend = judge: this judge cannot check claims. Add --set support.backend=local."
    for name in dict.fromkeys(names):
        if names.count(name) > 1 or _BUILT_IN_TERMS.fullmatch(name):
            yield f"reward.functions: each is logged by its name, and {name} is taken. Rename the function."
    for name in reward.weights.keys() - set(names):
        yield f"reward.weights.{name}: reward.functions has no function of that name.{suggestion(name, names)}"
