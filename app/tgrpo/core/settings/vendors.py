"""Telling that a model is not its default vendor's, so that a key meant for another vendor is not sent there."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from tgrpo.core.settings.environment import Environment

_NOT_OPENAIS = (
    r"[^:]*/|(claude|gemini|gemma|deepseek|qwen|qwq|llama|meta-|mistral|mixtral|ministral|magistral|codestral|grok|glm"
    r"|kimi|moonshot|minimax|command|doubao|ernie|hunyuan|sonar|phi|nova|yi-|jev|gpt-oss)"
)


@dataclass(frozen=True)
class Vendor:
    """The service that an address variable stands for while it is unset."""

    name: str
    host: str
    other_models: str  # a pattern for the start of the names that it does not serve

    def serves(self, model: str) -> bool:
        return not (model and re.match(self.other_models, model, re.IGNORECASE))


DEFAULT_VENDORS = {
    "TOURNAMENT_JUDGE_API_URL": Vendor("TypeSafe", "api.typesafe.ai", "(?!jev)"),
    "RACE_JUDGE_API_URL": Vendor("DeepSeek", "api.deepseek.com", "(?!deepseek-[^/:]*$)"),
    "OPENAI_BASE_URL": Vendor("OpenAI", "api.openai.com", _NOT_OPENAIS),
}


def default_addresses(environment: Environment) -> set[str]:
    """Returns the address variables that lead to their default vendor."""
    hosts = {name: urlsplit(getattr(environment, name.lower())).hostname for name in DEFAULT_VENDORS}
    return {name for name, host in hosts.items() if host in (None, DEFAULT_VENDORS[name].host)}
