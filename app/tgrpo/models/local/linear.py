"""Linear layers for x86 CPUs, where oneDNN's products can be twice as fast as those that torch picks."""

import weakref
from functools import partial
from typing import Any

import peft
import torch

_MOST_COPIED_WEIGHTS = 10**9


def _product(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    output: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return output


class _FrozenProduct(torch.autograd.Function):
    """oneDNN's product has no backward pass of its own. With a frozen weight, that is one more product."""

    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, layer: torch.nn.Linear) -> torch.Tensor:
        context.weight = layer.weight
        return _product(inputs, layer.weight, layer.bias).detach()

    @staticmethod
    def backward(context: Any, *slopes: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _product(slopes[0], context.weight.T), None


class FrozenLinear(torch.nn.Linear):
    """A layer whose weight is never trained. For sampling, it can keep a copy in oneDNN's own layout."""

    keeps_a_copy = False
    _packed: torch.Tensor | None = None

    def use(self, weight: torch.Tensor) -> None:
        """Makes the layer compute with another weight, such as one with an adapter merged in."""
        self._packed = torch.ops.mkldnn._reorder_linear_weight(weight, 32)

    def forward(self, input: torch.Tensor) -> torch.Tensor:  # noqa: A002 - the parent's name
        if self.weight.requires_grad:  # an adapter's own copy of a layer
            return super().forward(input)
        if self.keeps_a_copy and self._packed is None:
            self.use(self.weight)
        if self._packed is not None:
            return _product(input, self._packed, self.bias)
        if torch.backends.cpu.get_cpu_capability() == "AVX2":  # oneDNN's lead on unpacked weights comes from AVX-512
            return super().forward(input)
        output: torch.Tensor = _FrozenProduct.apply(input, self)  # type: ignore[no-untyped-call]
        return output


def _has_onednn() -> bool:
    return bool(torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX"))


def use_onednn(model: Any) -> None:
    """Makes every plain linear layer a `FrozenLinear`, if this machine has oneDNN."""
    for module in model.modules() if _has_onednn() else ():
        if type(module) is torch.nn.Linear:
            module.__class__ = FrozenLinear


def copies_weights(model: Any, device_type: str) -> bool:
    """Returns whether sampling uses packed copies, which pays when a pass has few tokens."""
    is_small = model.num_parameters() <= _MOST_COPIED_WEIGHTS
    return device_type == "cpu" and model.dtype == torch.float32 and is_small and _has_onednn()


def prepare_for_sampling(model: Any) -> Any:
    for module in model.modules() if copies_weights(model, model.device.type) else ():
        if isinstance(module, FrozenLinear):
            module.keeps_a_copy = True
    return model


def fuse_adapters(model: Any) -> None:
    """Has each plain LoRA add its part in place and in the model's precision.

    That saves peft's three passes over the layer's output, and in 16 bits, its copy of each input in float32.
    """
    for layer in model.modules():
        is_plain = type(layer) is peft.tuners.lora.Linear and not layer.lora_variant and not layer.lora_bias["default"]
        if is_plain and type(layer.base_layer) in (FrozenLinear, torch.nn.Linear):
            layer.forward = partial(_with_adapter, weakref.proxy(layer))


def _with_adapter(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    rows = inputs.reshape(-1, inputs.shape[-1])
    down, up = (part["default"].weight.to(rows.dtype) for part in (layer.lora_A, layer.lora_B))
    output: torch.Tensor = layer.base_layer(rows).addmm_(rows @ down.T, up.T, alpha=layer.scaling["default"])
    return output.view(*inputs.shape[:-1], -1)
