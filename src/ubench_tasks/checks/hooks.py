"""Optional interfaces of built-in checks, and the functions that query any check for them.

Each interface is a plain mixin rather than a runtime protocol, because `isinstance` is called for
every case.
"""

from collections.abc import Hashable, Iterable, Sequence

from ubench_tasks.checks.base import Check
from ubench_tasks.records import Attempt, Case, Metric, Request


class CompositeMixin:
    """A check that delegates to other checks, its components."""

    @property
    def components(self) -> Sequence[Check]:
        """The distinct checks that this check delegates to in any case.

        Subclasses implement this.
        """
        raise NotImplementedError

    def get_case_components(self, case: Case) -> Sequence[Check]:
        """Return the checks that this check delegates to for `case`. Subclasses implement this."""
        raise NotImplementedError


class AggregateMetricMixin:
    """A check whose metric is not the mean of its scores."""

    def compute_metric(self, attempts: Sequence[Attempt], errors_pass: bool = False) -> Metric:
        """Return the check's aggregate metric over `attempts`. Subclasses implement this.

        Errors count as failures unless `errors_pass`.
        """
        raise NotImplementedError


class PromptLeakMixin:
    """A check that can search replies for quotations of the system prompt."""

    @property
    def searches_for_prompt(self) -> bool:
        """Whether the options include that search. Subclasses implement this."""
        raise NotImplementedError

    @property
    def names_prompt_search(self) -> bool:
        """Whether the options name that search, not just by default. Subclasses implement this."""
        raise NotImplementedError


class LabelProbabilitiesMixin:
    """A check that scores label probabilities, which exist whatever the reply's text is."""

    def prepare_request(self, request: Request, cases: Sequence[Case]) -> Request:
        """Return `request`, extended to ask for the probability of each label in `cases`.

        Subclasses implement this.
        """
        raise NotImplementedError


class ConstantBaselineMixin:
    """A check for which a majority-class baseline can be computed."""

    def list_constant_answers(self, case: Case) -> Sequence[Hashable]:
        """Return the normalized answers that pass `case`, for the majority-class baseline.

        Subclasses implement this.
        """
        raise NotImplementedError


class LabelOptionMixin:
    """A check whose options name labels, which the benchmark must know."""

    def get_named_labels(self) -> Sequence[str]:
        """Return the class labels that the check's options name, which the loader validates.

        Subclasses implement this.
        """
        raise NotImplementedError


class ExpectedRefusalMixin:
    """A check that identifies the cases whose correct answer is a refusal."""

    def expects_refusal(self, case: Case) -> bool:
        """Return whether a refusal is the correct answer to `case`. Subclasses implement this."""
        raise NotImplementedError


def get_components(check: Check) -> Sequence[Check]:
    """Return the checks that `check` delegates to, or `check` alone if it is not composite."""
    return check.components if isinstance(check, CompositeMixin) else (check,)


def get_case_components(check: Check, case: Case) -> Sequence[Check]:
    """Return the checks that `check` delegates to for `case`, or `check` alone."""
    return check.get_case_components(case) if isinstance(check, CompositeMixin) else (check,)


def flatten_checks(checks: Iterable[Check]) -> list[Check]:
    """Return `checks`, with each one that delegates to other checks replaced by those."""
    return [component for check in checks for component in get_components(check)]


def has_mean_metric(check: Check) -> bool:
    """Return whether the metric of `check` is the mean of its scores."""
    return not isinstance(check, AggregateMetricMixin)


def list_constant_answers(check: Check, case: Case) -> Sequence[Hashable]:
    """Return the answers that pass `check` on `case`; none if it has no majority-class baseline."""
    return check.list_constant_answers(case) if isinstance(check, ConstantBaselineMixin) else ()


def get_named_labels(check: Check) -> Sequence[str]:
    """Return the class labels that the options of `check` name; none for most checks."""
    return check.get_named_labels() if isinstance(check, LabelOptionMixin) else ()
