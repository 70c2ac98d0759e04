"""Checks that optional libraries are installed, and says how to install a missing one."""

import sys
from importlib.util import find_spec

from ubench_tasks.errors import UbenchError


def require_full_install(*module_names: str) -> None:
    """Raise `UbenchError`, with the install command, if one of `module_names` is not installed.

    These are modules that the default install includes and the light install omits.
    """
    for module_name in module_names:
        if module_name not in sys.modules and not find_spec(module_name):
            command = "pip install --force-reinstall PATH_OR_GIT_URL, without its `light`"
            raise UbenchError(
                f"this needs {module_name}, which comes with the full install: {command}"
            )


def require_extra(extra: str, *module_names: str) -> None:
    """Raise `UbenchError` if one of `module_names`, which come with `extra`, is missing."""
    if not all(find_spec(module_name.partition(".")[0]) for module_name in module_names):
        command = (
            f"pip install 'ubench-tasks[{extra}] @ PATH_OR_GIT_URL', or in a clone '.[{extra}]'"
        )
        raise UbenchError(f"this needs the extra `{extra}`: {command}")
