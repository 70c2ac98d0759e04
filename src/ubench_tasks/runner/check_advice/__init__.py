"""Notes that a check misreads the replies, and names the option or check that reads them."""

from ubench_tasks.runner.check_advice.notes import iter_advice_notes

__all__ = ["iter_advice_notes"]
