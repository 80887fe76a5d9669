"""What a device can do, and how it says that it is full."""

import torch

# PyTorch has a class only for what its own allocator on a GPU refuses.
OUT_OF_MEMORY = (
    "can't allocate memory",  # its allocator on a CPU
    "DefaultCPUAllocator: not enough memory",  # the same on Windows
    "std::bad_alloc",
    "CUDA out of memory",
    "CUDA error: out of memory",
    "_ALLOC_FAILED",  # cuBLAS, cuFFT and cuDNN 8
    "_ALLOCATION_FAILED",  # cuDNN 9
    "Failed to allocate memory",  # ONNX Runtime
)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return any(wording in str(error) for wording in OUT_OF_MEMORY)


def has_bfloat16(device: torch.device) -> bool:
    """Without instructions for it, a product in bfloat16 takes many times as long as in float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
