"""Integrations with lm-eval and Unitxt. Importing this package imports neither library."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from _ubench_import_hook import install_unitxt_patch
from ubench_tasks.errors import UbenchError

install_unitxt_patch()

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def get_builtin_directory(directory_name: Literal["tasks", "cards"]) -> str:
    """Return the path of the built-in lm-eval tasks or Unitxt cards.

    `directory_name` is inside the package in a wheel, and at the repository root in a checkout.
    """
    installed_directory = _PACKAGE_DIRECTORY / directory_name
    if installed_directory.is_dir():
        return str(installed_directory)
    return str(_PACKAGE_DIRECTORY.parents[1] / directory_name)


@contextmanager
def exit_on_ubench_error() -> Iterator[None]:
    """Convert a `UbenchError` to `SystemExit`, so that lm-eval prints it without a traceback."""
    try:
        yield
    except UbenchError as error:
        raise SystemExit(f"ubench: {error}") from None
