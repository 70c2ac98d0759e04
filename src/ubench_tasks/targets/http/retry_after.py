"""Parses the retry delay that a provider requests, in headers or in the response body."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

_DURATION = r"(?:\d{1,9}(?:\.\d{1,12})? ?(?:ms|h|m|s))+"
_DURATION_IN_BODY = re.compile(
    rf'(?:"retryDelay":\s*"|(?:try again|retry) (?:in|after) )({_DURATION})', re.IGNORECASE
)
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_NUMERIC_HEADER_UNITS = {"retry-after-ms": "ms", "x-ms-retry-after-ms": "ms", "retry-after": "s"}


def parse_retry_after(headers: Mapping[str, str], response_text: str) -> float:
    """Return the delay in seconds that `headers` or `response_text` request, or 0 if none.

    Header names are case-insensitive.
    """
    header_values = {name.lower(): value for name, value in headers.items()}
    for header_name, unit in _NUMERIC_HEADER_UNITS.items():
        with suppress(ValueError):
            return max(0.0, float(header_values.get(header_name, "")) * _SECONDS_PER_UNIT[unit])
    with suppress(ValueError, OverflowError):
        retry_time = parsedate_to_datetime(header_values.get("retry-after", ""))
        return max(0.0, retry_time.timestamp() - time.time())
    reset_durations = [
        header_values.get(f"x-ratelimit-reset-{quota_name}", "")
        for quota_name in ("requests", "tokens")
        if header_values.get(f"x-ratelimit-remaining-{quota_name}") == "0"
    ]
    durations = _DURATION_IN_BODY.findall(response_text) or reset_durations
    return max(map(_parse_duration, durations), default=0.0)


def _parse_duration(duration: str) -> float:
    """Return the seconds in a `duration` such as `1m30.5s`."""
    components = re.findall(r"(\d+(?:\.\d+)?) ?(ms|h|m|s)", duration.lower())
    return sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in components)
