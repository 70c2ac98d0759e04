"""Imports the objects that `MODULE:NAME` references name, and unloads them after an edit."""

import importlib
import os
import sys
import time
from collections.abc import Callable, Iterable
from functools import reduce
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

from ubench_tasks.errors import UbenchError, describe_exception
from ubench_tasks.files import project
from ubench_tasks.user_code.exit_guard import guard_process_exit
from ubench_tasks.user_code.isolation import (
    USER_DIRECTORY,
    describe_with_location,
    is_interrupt,
    isolate_user_code,
)
from ubench_tasks.user_code.tracking import get_tracker, reset_trackers

_IMPORT_TIMES: dict[str, float] = {}
"""By the real path of a Python file, a time before which this process had not loaded it."""


def prepend_to_sys_path(*directories: Path) -> None:
    """Put those of `directories` that are not yet in `sys.path` at its start."""
    path_entries = (str(directory.resolve()) for directory in directories)
    sys.path[:0] = [path_entry for path_entry in path_entries if path_entry not in sys.path]
    importlib.invalidate_caches()


def get_module_name(reference: str) -> str:
    """Return the dotted module name of `reference`, which is `a.b:NAME` or `a/b.py:NAME`."""
    return reference.partition(":")[0].removesuffix(".py").replace("/", ".")


def import_function(
    reference: str, *directories: Path, location: object = None
) -> Callable[..., Any]:
    """Import and return the function that `reference`, written `MODULE:FUNCTION`, names.

    `directories` are prepended to `sys.path`. Raise `UbenchError` at the source `location` if the
    import fails or the object is not callable.
    """
    function = _import_attribute(reference, directories, location)
    if not callable(function):
        raise UbenchError(f"{reference} is not a function", location)
    return function


def import_object(reference: str, *directories: Path, location: object = None) -> object:
    """Import and return the object, callable or not, that `reference` (`MODULE:NAME`) names.

    `directories` are prepended to `sys.path`, and the project files that the import reads are
    recorded for cache invalidation. Raise `UbenchError` at the source `location` if it fails.
    """
    with get_tracker().track_files():
        return _import_attribute(reference, directories, location)


def _import_attribute(reference: str, directories: Iterable[Path], location: object) -> object:
    """Import and return the attribute that `reference`, written `MODULE:NAME`, names.

    `directories` are prepended to `sys.path`, the import is guarded against `os.chdir`, `os.fork`
    and process exit, and each new module's import time is recorded. Raise `UbenchError` at the
    source `location` for any failure but a keyboard interrupt.
    """
    module_path, _, attribute_path = reference.partition(":")
    if not module_path or not attribute_path:
        raise UbenchError(
            f"a function must be written as MODULE:FUNCTION, got {reference!r}", location
        )
    prepend_to_sys_path(*directories)
    preloaded_names = set(sys.modules)
    start_time = time.time()
    try:
        with guard_process_exit(), isolate_user_code():
            module = importlib.import_module(get_module_name(reference))
        attribute: object = reduce(getattr, attribute_path.split("."), module)
    except BaseException as error:
        if is_interrupt(error):
            raise
        is_lookup_error = isinstance(error, ImportError | AttributeError | SyntaxError)
        cause = describe_exception(error) if is_lookup_error else describe_with_location(error)
        raise UbenchError(f"cannot import {reference}: {cause}", location) from error
    for module_name in sys.modules.keys() - preloaded_names:
        if module_file := _get_module_file(sys.modules[module_name]):
            _IMPORT_TIMES[os.path.realpath(module_file)] = start_time
    return attribute


def unload_project_modules(changed_paths: Iterable[Path]) -> None:
    """Remove the project's modules from `sys.modules`, so that they are imported again.

    Also discard the records of the files that they read and of their working directory. Delete the
    bytecode of `changed_paths`, as Python misses a quick edit that keeps a file's size.
    """
    USER_DIRECTORY.reset()
    reset_trackers()
    for changed_path in changed_paths:
        if changed_path.suffix == ".py":
            Path(cache_from_source(str(changed_path))).unlink(missing_ok=True)
    for module_name, module in list(sys.modules.items()):
        if _is_project_module(module_name, _get_module_file(module)):
            del sys.modules[module_name]


def _is_project_module(module_name: str, module_file: str) -> bool:
    """Return whether `module_name`, loaded from `module_file`, is the user's and not a library."""
    if module_name == "__main__" or module_name.lstrip("_").startswith("ubench_"):
        return False
    if "site-packages" in module_file or module_name.partition(".")[0] in sys.stdlib_module_names:
        return False
    module_path = Path(module_file)
    return module_path.is_absolute() and project.is_project_file(module_path)


def _get_module_file(module: object) -> str:
    """Return the `__file__` of `module`, or "", without triggering a lazy module's imports."""
    return str(getattr(module, "__dict__", {}).get("__file__") or "")


def has_changed_since_import(source_path: Path) -> bool:
    """Return whether `source_path` is a Python file that changed after it may have been loaded.

    If other code imported it at an unknown time, any change since the process started counts.
    """
    if source_path.suffix != ".py":
        return False
    real_path = str(source_path.resolve())
    if real_path not in _IMPORT_TIMES:
        is_loaded = any(
            module_file.endswith(source_path.name) and os.path.realpath(module_file) == real_path
            for module_file in map(_get_module_file, list(sys.modules.values()))
        )
        _IMPORT_TIMES[real_path] = _get_process_start_time() if is_loaded else time.time()
    return source_path.stat().st_ctime > _IMPORT_TIMES[real_path]


def _get_process_start_time() -> float:
    """Return the Unix time at which this process started, to within a clock tick."""
    import psutil

    start_time: float = psutil.Process().create_time()
    if sys.platform == "linux":
        # psutil adds the boot time from /proc/stat, which is truncated to whole seconds.
        boot_time = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        truncated_seconds = boot_time - psutil.boot_time()
        if 0 < truncated_seconds < 1:  # A container may report unrelated boot times.
            start_time += truncated_seconds
    return start_time
