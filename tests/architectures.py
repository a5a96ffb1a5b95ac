"""Tiny models of real architectures, with random weights."""

from functools import partial

import torch
import transformers

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.2}
SIZES |= {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 2048}
SIZES |= {"vocab_size": 512, "eos_token_id": 2, "pad_token_id": 0, "bos_token_id": 1}
_WINDOW = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_ROUTED = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "n_group": 1, "topk_group": 1}
_SHARED = {"shared_expert_intermediate_size": 16}
_LINEAR = {"layer_types": ["linear_attention", "full_attention"], "head_dim": 32, "linear_num_key_heads": 2}
_LINEAR |= {"linear_num_value_heads": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
_LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [8.0] * 4, "rope_theta": 1e4}
_NO_GQA = {"num_key_value_heads": None, "head_dim": None}
_TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_QWEN_TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}

TEXT = {
    **{kind: {} for kind in ("llama", "qwen2", "qwen3", "smollm3", "phi", "olmo2", "gemma", "glm4", "starcoder2")},
    **dict.fromkeys(("ministral", "olmo3", "gemma3_text", "cohere2"), _WINDOW),
    **dict.fromkeys(("gpt2", "gpt_neox", "bloom", "falcon"), _NO_GQA),
    "stablelm": {},
    "mistral": {"sliding_window": 6},
    "granite": {"logits_scaling": 4.0},
    "gemma2": _WINDOW | {"final_logit_softcapping": 2.0},
    "gemma4_text": _WINDOW
    | {"vocab_size_per_layer_input": 512, "hidden_size_per_layer_input": 8, "global_head_dim": 8},
    "phi3": {"rope_parameters": _LONG_ROPE, "original_max_position_embeddings": 12},
    "gpt_neo": _NO_GQA | {"attention_types": [[["global", "local"], 1]], "window_size": 6},
    "mixtral": {"num_local_experts": 4},
    "olmoe": _EXPERTS,
    "qwen2_moe": _EXPERTS | _SHARED,
    "qwen3_moe": _EXPERTS,
    "glm4_moe": _ROUTED,
    "gpt_oss": _WINDOW | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "deepseek_v3": _ROUTED
    | {"first_k_dense_replace": 1, "num_key_value_heads": 4, "kv_lora_rank": 8, "q_lora_rank": 8}
    | {"qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8},
    "llama4_text": {"num_local_experts": 2, "intermediate_size_mlp": 32, "attention_chunk_size": 6},
    "qwen3_5_text": _LINEAR,
    "qwen3_5_moe_text": _LINEAR | _EXPERTS | _SHARED,
    "qwen3_next": _LINEAR | _EXPERTS | _SHARED,
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "falcon_h1": {
        "mamba_d_ssm": 32,
        "mamba_n_heads": 4,
        "mamba_d_state": 8,
        "mamba_chunk_size": 8,
        "lm_head_multiplier": 0.5,
    },
    "nemotron_h": {"layers_block_type": ["mamba", "attention", "mlp"], "num_hidden_layers": None, "mamba_num_heads": 4}
    | {"mamba_head_dim": 8, "ssm_state_size": 8, "n_groups": 1, "chunk_size": 8},
    "mamba2": _NO_GQA | {"num_heads": 8, "head_dim": 8, "state_size": 8, "n_groups": 1, "chunk_size": 8},
}
WRAPPED = {  # the language model's type, and the vision tower
    "gemma3": ("gemma3_text", _TOWER | {"image_size": 32, "patch_size": 2}),
    "gemma4": ("gemma4_text", _TOWER | {"num_key_value_heads": 2, "head_dim": 8}),
    "llama4": (
        "llama4_text",
        _TOWER | {"vision_output_dim": 16, "projector_input_dim": 16, "projector_output_dim": 16},
    ),
    "mistral3": ("mistral", _TOWER | {"model_type": "pixtral", "head_dim": 8}),
    "qwen3_5": ("qwen3_5_text", _QWEN_TOWER),
    "qwen3_5_moe": ("qwen3_5_moe_text", _QWEN_TOWER),
}
ARCHITECTURES = [*TEXT, *WRAPPED]
_4B = {"hidden_size": 2560, "tie_word_embeddings": True, "max_position_embeddings": 40960}
_QWEN3 = {"intermediate_size": 9728, "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
_QWEN3_5 = {"intermediate_size": 9216, "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256}
FOUR_BILLION = {  # the published shapes. Qwen3.5's linear attention has the config's default sizes
    "Qwen3-4B": partial(transformers.Qwen3Config, num_hidden_layers=36, vocab_size=151_936, **_4B, **_QWEN3),
    "Qwen3.5-4B": partial(transformers.Qwen3_5TextConfig, num_hidden_layers=32, vocab_size=248_320, **_4B, **_QWEN3_5),
}


def tiny_config(kind, **changes):
    if kind in WRAPPED:
        text, tower = WRAPPED[kind]
        inner = tiny_config(text, **changes).to_dict()
        return transformers.AutoConfig.for_model(kind, text_config=inner, vision_config=tower)
    sizes = {name: value for name, value in (SIZES | TEXT[kind] | changes).items() if value is not None}
    return transformers.AutoConfig.for_model(kind, **sizes)


def save_tiny(kind, folder, **changes):
    """Saves a model as the class that it is published as."""
    torch.manual_seed(0)
    auto = transformers.AutoModelForImageTextToText if kind in WRAPPED else transformers.AutoModelForCausalLM
    auto.from_config(tiny_config(kind, **changes)).save_pretrained(folder)
    return str(folder)


class NoTokenizer:
    """For a sampler whose sequences end only at their length."""

    end_tokens = frozenset()


def plain_logprobs(model, prompt, tokens):
    """Returns what plain transformers gives each token, having seen only what came before it."""
    sequence = torch.tensor([[*prompt, *tokens]], device=model.device)
    with torch.no_grad():
        rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":  # which depends on the whole length
            ends = range(len(prompt), sequence.shape[1])
            logits = torch.stack([model(input_ids=sequence[:, :end]).logits[0, -1] for end in ends])
        else:
            logits = model(input_ids=sequence[:, :-1], use_cache=False).logits[0, len(prompt) - 1 :]
    return logits.float().log_softmax(-1)[range(len(tokens)), list(tokens)].tolist()
