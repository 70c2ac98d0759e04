"""Identifies the weights behind an lm-eval backend, for `--use_cache` and `import-runs`."""

import hashlib
import re
from collections.abc import Buffer, Iterator, Mapping
from pathlib import Path

import torch

from ubench_tasks.records import hash_json

_MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
REPLY_SOURCE_PATTERNS = (
    "bridges/**/*.py",
    "engine/**/*.py",
    "targets/**/*.py",
    "parsing/**/*.py",
    "templating/**/*.py",
    "redaction.py",
)
"""The modules that generate and parse a reply, as globs in the package directory."""


class _UnreadableTensorError(Exception):
    """A tensor's data is not in memory, as with the meta device."""


def hash_source_code() -> str:
    """Return the SHA-256 of this package's source files that generate or parse a reply."""
    package_directory = Path(__file__).parents[1]
    source_paths = sorted(
        path for pattern in REPLY_SOURCE_PATTERNS for path in package_directory.glob(pattern)
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in source_paths)).hexdigest()


def hash_weights(model: torch.nn.Module) -> str | None:
    """Return a hash of the weights of `model`, or None if some are not in memory."""
    weights_hash = hashlib.sha256()
    try:
        for chunk in _iter_bytes(model.state_dict()):
            weights_hash.update(chunk)
    except _UnreadableTensorError:
        return None
    return weights_hash.hexdigest()


def _iter_bytes(value: object) -> Iterator[Buffer]:
    """Yield the bytes that identify `value`, which is a state dict or anything nested in one."""
    if isinstance(value, torch.Tensor):
        yield from _iter_tensor_bytes(value)
    elif isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else value
        for item in items:
            yield from _iter_bytes(item)
    else:
        yield _MEMORY_ADDRESS.sub("", ascii(value)).encode()


def _iter_tensor_bytes(tensor: torch.Tensor) -> Iterator[Buffer]:
    """Yield the class, dtype, shape and data of `tensor` as bytes, for hashing.

    The inner tensors of a subclass, such as torchao's, are included. Raise `_UnreadableTensorError`
    if the data is not in memory.
    """
    yield f"{type(tensor).__name__}{tensor.dtype}{tuple(tensor.shape)}".encode()
    if flatten_tensor := getattr(tensor, "__tensor_flatten__", None):
        inner_names, attributes = flatten_tensor()
        yield from _iter_bytes([attributes, *(getattr(tensor, name) for name in inner_names)])
        return
    inner_tensors = [item for item in vars(tensor).values() if isinstance(item, torch.Tensor)]
    yield from _iter_bytes(inner_tensors)
    try:
        dense_tensor = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
        tensor_bytes = dense_tensor.cpu().contiguous().flatten().view(torch.uint8).numpy()
    except RuntimeError, TypeError:  # NotImplementedError is a RuntimeError
        if not inner_tensors:
            raise _UnreadableTensorError from None
    else:
        yield tensor_bytes


def identify_builtin_model(backend: object) -> str | None:
    """Return a hash that changes with the weights of lm-eval's own `backend`, or None if unknown.

    It covers the weights in memory, or else the sizes and modification times of the files in the
    tokenizer's directory.
    """
    module = getattr(backend, "model", None)
    if isinstance(module, torch.nn.Module) and (weights_hash := hash_weights(module)):
        return weights_hash
    # vLLM and SGLang keep the weights in other processes, and load them from beside the tokenizer.
    model_directory = getattr(getattr(backend, "tokenizer", None), "name_or_path", None)
    if not (model_directory and Path(model_directory).is_dir()):
        return None
    file_signatures = {}
    for file_path in filter(Path.is_file, Path(model_directory).iterdir()):
        file_status = file_path.stat()
        file_signatures[file_path.name] = [file_status.st_size, file_status.st_mtime_ns]
    return hash_json(file_signatures)
