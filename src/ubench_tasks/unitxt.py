"""Importing this module registers the built-in Unitxt cards, `cards.ubench.NAME`."""

from ubench_tasks.dependencies import require_full_install

require_full_install("unitxt")

from ubench_tasks.bridges.unitxt_artifacts import set_default_format  # noqa: E402
from ubench_tasks.bridges.unitxt_catalog import register  # noqa: E402

__all__ = ["register"]

set_default_format()
