"""The distribution that tokens are sampled from. Sampling, scoring and training all take their logprobs here."""

import torch


def sampling_logprobs(
    logits: torch.Tensor, temperature: float, top_p: float, targets: torch.Tensor | None = None
) -> torch.Tensor:
    """Returns logprobs for each row of logits, tempered and limited to the nucleus. Greedy decoding changes neither.

    A row's target stays in the nucleus, since it was there when it was sampled.
    """
    logits = logits.float()
    if temperature not in (0, 1):
        logits = logits / temperature
    if top_p < 1 and temperature:
        ranked, order = logits.detach().softmax(-1).sort(descending=True)
        outside = torch.zeros_like(order, dtype=torch.bool).scatter(-1, order, ranked.cumsum(-1) - ranked >= top_p)
        if targets is not None:
            outside.scatter_(-1, targets[:, None], value=False)
        logits = logits.masked_fill(outside, -torch.inf)
    return logits.log_softmax(-1)
