"""Finds refusals with a small trained classifier, which needs only NumPy."""

from ubench_tasks.parsing.refusals.splitting import RefusalSplit, is_refusal, split_refusal

__all__ = ["RefusalSplit", "is_refusal", "split_refusal"]
