"""The time limit of a tuning job."""

from dataclasses import dataclass

TIMEOUT_STOP_REASON = "the time budget is spent"


@dataclass(frozen=True)
class TimeBudget:
    """A job's `deadline` on the `perf_counter` clock, which the final test runs must meet too."""

    deadline: float
    reserved_reply_count: int
    """The number of replies that the final test runs will generate."""

    def get_search_deadline(self, seconds_per_reply: float, extra_reply_count: int = 0) -> float:
        """Return the `perf_counter` time at which the search must stop.

        That is `deadline` less the time, at `seconds_per_reply`, for the replies of the final test
        runs and for `extra_reply_count` further replies. It may be in the past.
        """
        return self.deadline - (self.reserved_reply_count + extra_reply_count) * seconds_per_reply
