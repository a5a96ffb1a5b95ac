"""The device that local models run on: its precision and its memory."""

import ctypes
import gc
import platform

import psutil
import torch

from tgrpo.core.errors import Fault, ServiceError

_MALLOC_OPTIONS = {-1: 2**30, -2: 2**27, -3: 2**25}  # M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD


def choose_device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    device = torch.device(next(kind for kind in present if present[kind]) if name == "auto" else name)
    if (device.index or 0) >= present[device.type]:
        raise ServiceError(Fault.FATAL, f"PyTorch {torch.__version__} finds no {name} here. Check local.device.")
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Cards before Ampere, such as the T4 and V100, only emulate it, and have no flash attention."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def choose_dtype(name: str, device: torch.device, model_type: str) -> torch.dtype:
    if name != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}[name]
    if has_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" and "gemma" not in model_type else torch.float32  # Gemma overflows


def memory_for_us(device: torch.device) -> int:
    """Returns the bytes that this process may hold on a device: what is free, and what it holds already."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    return int(psutil.virtual_memory().available + psutil.Process().memory_info().rss)


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has a class for it."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in ("out of memory", "allocate memory"))
    )


def reuse_freed_memory() -> None:
    """Has glibc keep what tensors free. It would hand each back to the kernel, which clears the pages for the next."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


def give_back_memory(device: torch.device) -> None:
    if device.type != "cpu":
        gc.collect()
        torch.get_device_module(device).empty_cache()
