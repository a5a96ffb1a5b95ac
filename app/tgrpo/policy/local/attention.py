"""Attention that does not copy keys and values for each head of a group while it decodes."""

from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

ATTENTION = "tgrpo_sdpa"


def _attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    """For a few new tokens, the heads that share a key are treated as further queries of one head."""
    batch, heads, new_tokens, size = query.shape
    fits = new_tokens == 1 if attention_mask is None else new_tokens <= 16 and attention_mask.shape[1] == 1
    if not fits or options.get("position_bias") is not None:
        output, _ = sdpa_attention_forward(module, query, key, value, attention_mask, **options)
        return output, None
    grouped = query.reshape(batch, key.shape[1], -1, size)
    mask = None if attention_mask is None else attention_mask.repeat(1, 1, heads // key.shape[1], 1)
    output = torch.nn.functional.scaled_dot_product_attention(grouped, key, value, mask, scale=options.get("scaling"))
    return output.reshape(batch, heads, new_tokens, -1).transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register(ATTENTION, _attend)
transformers.AttentionMaskInterface.register(ATTENTION, sdpa_mask)
