"""An inference engine for exact greedy decoding of many prompts with shared prefixes."""

from ubench_tasks.engine.engine import Engine
from ubench_tasks.engine.request import Completion, GenerationRequest

__all__ = ["Completion", "Engine", "GenerationRequest"]
