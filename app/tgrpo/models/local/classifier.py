"""A small model that reads pairs of texts, such as the local judge's."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import transformers

from tgrpo.core.errors import Fault, ServiceError
from tgrpo.core.text import excerpt
from tgrpo.models.local.devices import choose_device

_BATCH_TOKENS = 4096


class Classifier:
    """It stays in float32, so that a threshold means the same on every device."""

    def __init__(self, name: str, setting: str, device: str) -> None:
        try:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            model = transformers.AutoModelForSequenceClassification.from_pretrained(name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise ServiceError(Fault.FATAL, f"{setting} {name} cannot be loaded: {excerpt(str(error))}") from error
        self._model = model.to(choose_device(device), torch.float32).eval()
        self.labels: dict[str, int] = {label.lower(): number for label, number in model.config.label2id.items()}

    def logits(self, encoded: Mapping[str, Sequence[Any]]) -> torch.Tensor:
        """Takes what the tokenizer gave, without padding. Rows of about one length go through together."""
        sizes = list(map(len, encoded["input_ids"]))
        order, parts = sorted(range(len(sizes)), key=lambda row: -sizes[row]), list[torch.Tensor]()
        while (done := sum(map(len, parts))) < len(order):
            rows = order[done : done + max(_BATCH_TOKENS // sizes[order[done]], 1)]
            batch = {name: [values[row] for row in rows] for name, values in encoded.items()}
            with torch.inference_mode():
                padded = self.tokenizer.pad(batch, return_tensors="pt", verbose=False).to(self._model.device)
                parts.append(self._model(**padded).logits.cpu())
        return torch.cat(parts)[torch.tensor(order).argsort()]
