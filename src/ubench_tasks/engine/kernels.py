"""Runs linear layers on oneDNN, which ships inside torch.

torch dispatches them to MKL, which does not use AVX-512 on AMD processors and is half as fast
there. The weights and the precision are the same. For a half precision without processor support,
upcasting the weights block by block is seven times as fast as torch's fallback.
"""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

_PREPACK_BATCH_SIZE = 256
_UPCAST_BLOCK_ELEMENTS = 2**21
_MAX_ROWS_WITHOUT_UPCAST = 3
_MMAP_THRESHOLD_BYTES = 31 * 2**20
_OUT_OF_MEMORY_MESSAGE = re.compile(
    "out of memory|can't allocate memory|not enough memory|Invalid buffer size"
)


@cache
def has_onednn(device: torch.device) -> bool:
    """Return whether `device` is an x86-64 CPU and torch was built with oneDNN."""
    is_x86 = platform.machine() in ("x86_64", "AMD64")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


@cache
def has_native_kernel(device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether oneDNN multiplies `dtype` matrices on `device` without upcasting."""
    return has_onednn(device) and (
        dtype == torch.float32
        or (dtype == torch.bfloat16 and torch.cpu._is_avx512_bf16_supported())
    )


@cache
def should_use_onednn_attention(device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether oneDNN matmuls outrun torch's fused attention for `dtype` on `device`."""
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_onednn(device) and dtype == torch.float32 and has_avx512


def apply_onednn_linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    """Return `inputs @ weight.T + bias`, of shape [..., out_features], computed by oneDNN."""
    if not inputs.numel():
        return inputs.new_empty(*inputs.shape[:-1], weight.shape[0])
    output: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return output


def _apply_upcast_linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    """Return `inputs @ weight.T + bias` for half-precision tensors, computed in float32.

    The result has the dtype of `inputs`. Up to three input rows are not upcast, and use torch's own
    kernel.
    """
    if inputs.numel() <= _MAX_ROWS_WITHOUT_UPCAST * inputs.shape[-1]:
        return torch.nn.functional.linear(inputs, weight, bias)
    float_inputs = inputs.float()
    weight_blocks = weight.split(max(_UPCAST_BLOCK_ELEMENTS // weight.shape[1], 1))
    output = torch.cat(
        [apply_onednn_linear(block.float(), None, float_inputs) for block in weight_blocks], dim=-1
    )
    return (output if bias is None else output + bias).to(inputs.dtype)


def prepack_weight(weight: Tensor) -> Tensor:
    """Return `weight` in oneDNN's blocked layout, to which each call would otherwise reorder it."""
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _PREPACK_BATCH_SIZE)
    return packed


class LinearKernels:
    """Routes the plain `torch.nn.Linear` layers of a model to oneDNN, where that is available."""

    def __init__(self, model: Any) -> None:
        """Find the unpatched linear layers of `model` that oneDNN can run; patch none yet."""
        # Freeing a block this large raises glibc's mmap threshold, so it keeps smaller blocks for
        # reuse. Otherwise each layer's temporaries are unmapped and page-faulted in again.
        torch.empty(_MMAP_THRESHOLD_BYTES, dtype=torch.uint8)
        self._model = model
        self._layers = [
            layer
            for layer in model.modules()
            if type(layer) is torch.nn.Linear
            and "forward" not in vars(layer)  # another library has patched it
            and type(layer.weight) is torch.nn.Parameter
            and has_onednn(layer.weight.device)
            and layer.weight.dtype in (torch.float32, torch.bfloat16, torch.float16)
        ]

    def __contains__(self, layer: object) -> bool:
        """Return whether `use_inference_mode` temporarily routes `layer` to oneDNN."""
        return layer in self._layers

    def prepack_weights(self) -> None:
        """Permanently replace the weights, except those of the LM head, with prepacked ones.

        Those layers then always run on oneDNN, and the model can no longer be trained or saved. A
        layer whose dtype has no native oneDNN kernel is unchanged.
        """
        lm_head = self._model.get_output_embeddings()
        for layer in list(self._layers):
            if layer is not lm_head and has_native_kernel(layer.weight.device, layer.weight.dtype):
                layer.weight = torch.nn.Parameter(prepack_weight(layer.weight), requires_grad=False)
                vars(layer)["forward"] = partial(apply_onednn_linear, layer.weight, layer.bias)
                self._layers.remove(layer)
        # The loader's threads allocated the old weights, and glibc would retain their arenas.
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)

    @contextmanager
    def use_inference_mode(self) -> Iterator[None]:
        """Run the block in inference mode, without autocast, with linear layers routed to oneDNN.

        The layers are restored afterwards. A failed allocation on any device is raised as
        `torch.OutOfMemoryError`.
        """
        for layer in self._layers:
            is_native = has_native_kernel(layer.weight.device, layer.weight.dtype)
            kernel = apply_onednn_linear if is_native else _apply_upcast_linear
            vars(layer)["forward"] = partial(kernel, layer.weight, layer.bias)
        try:
            with torch.inference_mode(), torch.autocast(self._model.device.type, enabled=False):
                yield
        except (RuntimeError, MemoryError) as error:
            if isinstance(error, MemoryError) or _OUT_OF_MEMORY_MESSAGE.search(str(error)):
                raise torch.OutOfMemoryError(str(error)) from error
            raise
        finally:
            for layer in self._layers:
                del vars(layer)["forward"]
