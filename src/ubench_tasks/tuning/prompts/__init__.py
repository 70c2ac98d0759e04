"""The strategy of `ubench optimize`: searches for better few-shot examples and instructions."""

import sys
from importlib.util import find_spec

from ubench_tasks.dependencies import require_extra
from ubench_tasks.errors import UbenchError


def require_gepa() -> None:
    """Raise `UbenchError` unless `gepa`, the prompt optimizer behind `--teacher`, is installed."""
    if sys.version_info >= (3, 15) and not find_spec("gepa"):
        raise UbenchError("--teacher needs gepa, which needs Python 3.14")
    require_extra("optimize", "gepa")
