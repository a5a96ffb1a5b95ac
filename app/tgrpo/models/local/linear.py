"""Linear layers for x86 CPUs, where oneDNN's products can be twice as fast as those that torch picks."""

from functools import partial
from typing import Any

import peft
import torch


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

    def use(self, weight: torch.Tensor | None) -> None:
        """Makes the layer compute with another weight, such as one with an adapter merged in. None undoes that."""
        self._packed = None if weight is None else torch.ops.mkldnn._reorder_linear_weight(weight, 32)

    def forward(self, input: torch.Tensor) -> torch.Tensor:  # noqa: A002 - the parent's name
        if self.keeps_a_copy and self._packed is None:
            self.use(self.weight)
        if self._packed is not None:
            return _product(input, self._packed, self.bias)
        output: torch.Tensor = _FrozenProduct.apply(input, self)  # type: ignore[no-untyped-call]
        return output


def use_onednn(model: Any) -> None:
    """Makes every plain linear layer a `FrozenLinear`, if this machine has oneDNN."""
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        for module in model.modules():
            if type(module) is torch.nn.Linear:
                module.__class__ = FrozenLinear


def prepare_for_sampling(model: Any) -> None:
    """Lets the layers keep packed copies, which pays when a pass has few tokens."""
    for module in model.modules():
        if isinstance(module, FrozenLinear):
            module.keeps_a_copy = True


def fuse_adapters(model: Any) -> None:
    """Has each LoRA of scale 1 add its part in place, which saves peft's three passes over the layer's output."""
    for layer in model.modules():
        if type(layer) is peft.tuners.lora.Linear and isinstance(layer.base_layer, FrozenLinear):
            layer.forward = partial(_with_adapter, layer)


def _with_adapter(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    rows, down, up = inputs.flatten(0, -2), layer.lora_A["default"], layer.lora_B["default"]
    output: torch.Tensor = layer.base_layer(rows).addmm_(down(rows), up.weight.T)
    return output.view(*inputs.shape[:-1], -1)
