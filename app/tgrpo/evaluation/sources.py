"""Where a benchmark's files are published, and fetching them."""

from dataclasses import dataclass
from pathlib import Path

import httpx

from tgrpo.core.errors import InputError, Stopped
from tgrpo.core.log import log
from tgrpo.core.ownership import write_output
from tgrpo.core.scrubbing import scrub
from tgrpo.core.text import excerpt
from tgrpo.data.downloads import get

SIMPLE_EVALS = "https://openaipublic.blob.core.windows.net/simple-evals"


@dataclass(frozen=True)
class WebFile:
    """A file at a plain address."""

    url: str
    target: Path

    def content(self) -> bytes:
        return get(self.url, advice="")


@dataclass(frozen=True)
class HubFile:
    """A file of a Hugging Face data set. Without a name, it is the one file of the test split."""

    repository: str
    target: Path
    name: str = ""
    revision: str = "main"

    @property
    def url(self) -> str:
        return f"https://huggingface.co/datasets/{self.repository} ({self.name or 'the test split'})"

    def content(self) -> bytes:
        from huggingface_hub import HfApi

        hub, names = HfApi(), [self.name]
        if not self.name:
            listed = hub.list_repo_files(self.repository, repo_type="dataset", revision=self.revision)
            names = [name for name in listed if "test" in name and name.endswith((".parquet", ".jsonl", ".json"))]
        if len(names) != 1:
            raise Stopped(f"Its test split has {len(names)} files.")
        saved = hub.hf_hub_download(self.repository, names[0], repo_type="dataset", revision=self.revision)
        return Path(saved).read_bytes()


Published = WebFile | HubFile


def fetch_if_absent(file: Published) -> None:
    if file.target.exists():
        return
    log.info(f"Downloading {file.url} to {file.target}")
    try:
        content = file.content()
    except (OSError, Stopped, httpx.HTTPError) as error:
        gated = " A gated data set needs HF_TOKEN, and its terms accepted." if isinstance(file, HubFile) else ""
        raise InputError(
            f"{file.target} is missing, and the download failed: {excerpt(scrub(str(error)))}\n"
            f"Get it from {file.url}, and save it under that name or give it with --data.{gated}"
        ) from None
    write_output(file.target, content)
