"""Converts an exception that a check raised to its score."""

import sys

from ubench_tasks.errors import Skip
from ubench_tasks.records import Score
from ubench_tasks.user_code.isolation import describe_with_location


def is_skip(error: BaseException) -> bool:
    """Return whether `error` is `Skip`, or what pytest or unittest raise to skip a test."""
    pytest = sys.modules.get("pytest")
    unittest = sys.modules.get("unittest")
    return (
        isinstance(error, Skip)
        or (pytest is not None and isinstance(error, pytest.skip.Exception))
        or (unittest is not None and isinstance(error, unittest.SkipTest))
    )


def is_failed_assertion(error: BaseException) -> bool:
    """Return whether `error` comes from `assert`, `pytest.fail` or `pytest.raises`."""
    pytest = sys.modules.get("pytest")
    is_pytest_failure = pytest is not None and isinstance(error, pytest.fail.Exception)
    return is_pytest_failure or isinstance(error, AssertionError)


def score_exception(error: BaseException) -> Score:
    """Return a skipped score if `error` is a test skip, and otherwise an error score.

    The reason describes `error`, which a check raised and which must not be `KeyboardInterrupt`.
    """
    if is_skip(error):
        return Score(None, str(error) or "no reason given", is_skipped=True)
    return Score(None, f"the check raised {describe_with_location(error)}")
