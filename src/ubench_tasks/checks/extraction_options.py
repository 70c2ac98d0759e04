"""The options `strict` and `pattern`, which decide how a check extracts a reply's answer."""

from collections.abc import Sequence

from ubench_tasks.checks.base import Check
from ubench_tasks.checks.text import RegexPattern

_OPTION_NAMES = frozenset({"strict", "pattern"})


class ExtractingCheck(Check):
    """A check that extracts the answer from a reply before it compares anything."""

    strict: bool = False
    """Whether the entire reply, or what `pattern` captures, must be the bare answer."""
    pattern: RegexPattern | None = None
    """A regular expression whose last match gives the answer: its first group, or all of it."""

    def describe_pattern_mismatch(self) -> str:
        """Return the reason for a reply in which the option `pattern` has no match."""
        return f"the reply does not match {self.pattern}"


class LabelReadingCheck(ExtractingCheck):
    """A check that reads the label of a reply. Those of a benchmark share their options."""


def inherit_label_options(check: Check, benchmark_checks: Sequence[Check]) -> Check:
    """Return `check`, with the `strict` and `pattern` of `benchmark_checks` if it reads labels.

    Those are the options of the first `label` check with the same `path`, or without one, of the
    first such check that sets any. A check that sets either option keeps its own.
    """
    if not isinstance(check, LabelReadingCheck) or check.model_fields_set & _OPTION_NAMES:
        return check
    sources = [
        source
        for source in benchmark_checks
        if isinstance(source, LabelReadingCheck) and source.path == check.path
    ]
    sources = [source for source in sources if source.serialized_name == "Label"] or [
        source for source in sources if source.model_fields_set & _OPTION_NAMES
    ]
    if not sources or not (sources[0].strict or sources[0].pattern):
        return check
    return check.model_copy(update={name: getattr(sources[0], name) for name in _OPTION_NAMES})
