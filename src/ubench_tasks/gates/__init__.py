"""Gates: rules that turn a check's scores into a verdict, which no error can make a pass."""

from ubench_tasks.gates.base import Gate
from ubench_tasks.gates.reader import GateReader, infer_check_direction

__all__ = ["Gate", "GateReader", "infer_check_direction"]
