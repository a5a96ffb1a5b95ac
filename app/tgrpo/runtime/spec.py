"""What workers are told of a run."""

from pathlib import Path

from tgrpo.core import registry
from tgrpo.core.schema import Record
from tgrpo.core.settings.config import Config
from tgrpo.core.user_code import Code
from tgrpo.runtime.calls import Timing


class RunSpec(Record):
    """A run's settings and prompt. It holds no key and no address."""

    config: Config
    system_prompt: str = ""
    folder: str = ""
    fingerprints: dict[str, str] = {}  # digests of what lies behind a setting, such as an index's documents
    code: dict[str, tuple[Code, ...]] = {}  # the user's functions, by the part that calls them

    @property
    def timing(self) -> Timing:
        return Timing.model_validate(self.config.pipeline.model_dump())

    def with_absolute_paths(self) -> "RunSpec":
        """Returns the spec for workers, which may have started in another directory."""

        def absolute(name: str) -> str:
            return str(Path(name).resolve()) if name and Path(name).is_dir() else name

        policy, tools, judge = self.config.policy, self.config.tools, self.config.judge
        models = {"base_model": absolute(policy.base_model), "tokenizer": absolute(policy.tokenizer)}
        sections: dict[str, object] = {
            "policy": policy.model_copy(update=models),
            "tools": tools.model_copy(update={"index": absolute(tools.index)}),
            "support": self.config.support.model_copy(update={"model": absolute(self.config.support.model)}),
        }
        if registry.spec("judges", judge.backend).is_local:
            sections["judge"] = judge.model_copy(update={"model": absolute(judge.model)})
        config = self.config.model_copy(update=sections)
        return self.model_copy(update={"config": config, "folder": absolute(self.folder)})
