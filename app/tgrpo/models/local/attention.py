"""Attention that skips the other branches of a packed tree, and takes linear memory on any device."""

from functools import partial
from typing import Any

import torch
import transformers
from torch.utils.checkpoint import checkpoint
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from tgrpo.models.local.devices import has_bfloat16

ATTENTION = "tgrpo_sdpa"
_BLOCK_ROWS = 128


def additive_mask(visible: torch.Tensor, model: Any) -> torch.Tensor:
    """Returns the mask that a model adds to its attention scores, so that it sees only what is visible."""
    return torch.where(visible, 0, torch.finfo(model.dtype).min).to(model.device, model.dtype)


def mark_blocks(mask: Any, visible: torch.Tensor) -> None:
    """Notes on a tree's mask which keys each block of rows can see, so that attention leaves out the rest."""
    keys = [rows.any(0).nonzero()[:, 0] for rows in visible.split(_BLOCK_ROWS)]
    mask.blocks = [(seen, rows[..., seen]) for seen, rows in zip(keys, mask.split(_BLOCK_ROWS, dim=2), strict=True)]


def _attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    is_plain = all(options.get(name) is None for name in ("position_bias", "softcap", "s_aux"))
    if (blocks := getattr(attention_mask, "blocks", None)) and is_plain:
        parts = [
            sdpa_attention_forward(
                module, rows, key.index_select(2, seen), value.index_select(2, seen), mask, **options
            )[0]
            for rows, (seen, mask) in zip(query.split(_BLOCK_ROWS, dim=2), blocks, strict=True)
        ]
        return torch.cat(parts, dim=1), None
    if attention_mask is None and query.shape[2] > 1 and is_plain and not _has_flash(query):
        return _without_flash(query, key, value, options.get("scaling")), None
    return sdpa_attention_forward(module, query, key, value, attention_mask, **options)[0], None


def _has_flash(query: torch.Tensor) -> bool:
    return query.is_cpu or (query.dtype != torch.float32 and has_bfloat16(query.device))


def _without_flash(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float | None) -> torch.Tensor:
    """Causal attention in linear memory, where PyTorch would otherwise hold every score.

    CUDA's other fused kernel needs a key for each head. MPS has none that trains, so it takes some rows at a time.
    """
    key, value = (each.repeat_interleave(query.shape[1] // each.shape[1], 1) for each in (key, value))
    attend = partial(torch.nn.functional.scaled_dot_product_attention, scale=scale)
    if query.is_cuda:
        return attend(query, key, value, is_causal=True).transpose(1, 2).contiguous()

    def rows_from(start: int) -> torch.Tensor:
        places = torch.arange(end := min(start + _BLOCK_ROWS, query.shape[2]), device=query.device)
        return attend(query[:, :, start:end], key[:, :, :end], value[:, :, :end], places[start:, None] >= places)

    parts = [checkpoint(rows_from, start, use_reentrant=False) for start in range(0, query.shape[2], _BLOCK_ROWS)]
    return torch.cat(parts, dim=2).transpose(1, 2).contiguous()


transformers.AttentionInterface.register(ATTENTION, _attend)
transformers.AttentionMaskInterface.register(ATTENTION, sdpa_mask)
