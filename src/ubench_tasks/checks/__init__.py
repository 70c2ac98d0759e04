"""The checks that a benchmark file can name, and the base class for new ones."""

from ubench_tasks.checks.base import Check
from ubench_tasks.checks.context import Context
from ubench_tasks.plugins import Registry

__all__ = ["CHECKS", "Check", "Context"]

CHECKS = Registry[type[Check]]("ubench.checks", Check)
"""The class of each check kind, from the entry point group `ubench.checks`."""
