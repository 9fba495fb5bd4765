"""Selects the training device, its precision and the number of sampling processes."""

import os

import torch
from accelerate import Accelerator

MAX_DEFAULT_WORKER_COUNT = 8


def create_accelerator() -> Accelerator:
    """Return this process among those that `accelerate launch` or `torchrun` started, on a CUDA GPU if it has one."""
    return Accelerator(cpu=not torch.cuda.is_available(), mixed_precision="no")


def select_compute_dtype(device: torch.device) -> torch.dtype:
    """Return the fastest type in which `device` runs a network. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def create_autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Return a context in which `device` computes in `dtype`. CUDA graphs require the weight cache to be off."""
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32, cache_enabled=False)


def select_worker_count(device: torch.device) -> int:
    """Return the default number of sampling processes. Without a GPU, the network needs every core."""
    if device.type != "cuda":
        return 0
    return max(min((os.process_cpu_count() or 1) // torch.cuda.device_count() - 1, MAX_DEFAULT_WORKER_COUNT), 0)
