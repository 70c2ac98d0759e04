"""The composite check for the entries under the `checks` key of individual cases."""

from collections import defaultdict
from collections.abc import Sequence

from ubench_tasks.checks.application import apply_check
from ubench_tasks.checks.base import Check, Context
from ubench_tasks.checks.hooks import CompositeMixin
from ubench_tasks.records import Case, Score
from ubench_tasks.records.score import NOTHING_EXTRACTED


class CaseChecks(Check, CompositeMixin):
    """Passes if all of the case's own checks pass."""

    name: str = "case_checks"
    checks_by_case: dict[str, tuple[Check, ...]]

    @property
    def components(self) -> Sequence[Check]:
        """The checks of all cases. A check that several cases share is listed once."""
        checks_by_id = {
            id(check): check for checks in self.checks_by_case.values() for check in checks
        }
        return list(checks_by_id.values())

    def get_case_components(self, case: Case) -> Sequence[Check]:
        """Return the checks that `case` lists, or for a perturbed copy, those of its original."""
        return self.checks_by_case.get(case.variant_of or case.id, ())

    @property
    def timed(self) -> bool:
        """Whether any case has a check that measures latency."""
        return any(component.timed for component in self.components)

    @property
    def is_gated_by_default(self) -> bool:
        """True: every case must pass, unless the benchmark file has a gate for this check."""
        return True

    def needs_complete_reply(self, context: Context) -> bool:
        """Return False, so that each of a case's checks decides whether truncation matters."""
        return False

    def accepts_refusal(self, case: Case) -> bool:
        """Return True, so that each check of `case` decides whether it scores a refusal."""
        return True

    def applies_to(self, case: Case) -> bool:
        """Return whether `case` lists any checks of its own."""
        return case.id in self.checks_by_case

    def build_definition(self) -> dict[str, object]:
        """Return {} as the definition that decides whether two runs' scores are comparable.

        The checks that a case lists are already part of that case's hash.
        """
        return {}

    def score_all(self, contexts: Sequence[Context]) -> list[Score]:
        """Apply the checks of each case in `contexts`, and return one combined score for each.

        A score passes only if all checks of the case pass. A failure takes precedence over an
        error.
        """
        # Cases with equal entries share one component, which scores them in one batch.
        indices_by_component: defaultdict[int, list[int]] = defaultdict(list)
        components_by_id: dict[int, Check] = {}
        for index, context in enumerate(contexts):
            for component in self.checks_by_case[context.case.id]:
                indices_by_component[id(component)].append(index)
                components_by_id[id(component)] = component
        scores_by_context: list[list[tuple[Check, Score]]] = [[] for _ in contexts]
        for component_id, indices in indices_by_component.items():
            component = components_by_id[component_id]
            scores = apply_check(component, [contexts[index] for index in indices])
            for index, score in zip(indices, scores, strict=True):
                scores_by_context[index].append((component, score))
        return list(map(_combine_scores, scores_by_context))


def _combine_scores(component_scores: Sequence[tuple[Check, Score]]) -> Score:
    """Return one score that passes only if all unskipped `component_scores` pass.

    A failure takes precedence over an error. The result is skipped only if every check skipped the
    case. It has their joined reasons, judge logs and extracted answers, and the names of the
    skipped checks.
    """
    failure_reasons = []
    error_reasons = []
    skipped_components = []
    judge_log: tuple[str, ...] = ()
    for component, score in component_scores:
        judge_log += score.log
        if score.is_skipped:
            skipped_components.append((component.name, score.reason))
        elif score.is_error:
            error_reasons.append(score.reason)
        elif component.is_failure(score):
            failure_reasons.append(score.reason)
    if len(skipped_components) == len(component_scores):
        return Score(None, "; ".join(reason for _, reason in skipped_components), is_skipped=True)
    combined_value = None if error_reasons and not failure_reasons else not failure_reasons
    return Score(
        combined_value,
        "; ".join(failure_reasons or error_reasons),
        log=judge_log,
        skipped_parts=tuple(skipped_components),
        extracted=_combine_extracted(component_scores),
    )


def _combine_extracted(component_scores: Sequence[tuple[Check, Score]]) -> str | None:
    """Return the answer that `component_scores` extracted, or None if none has that stage.

    If the answers differ, each is listed after the name of its check.
    """
    named_answers = [
        (component.name, score.extracted)
        for component, score in component_scores
        if score.extracted is not None
    ]
    distinct_answers = {answer for _, answer in named_answers}
    if len(distinct_answers) <= 1:
        return next(iter(distinct_answers), None)
    return "; ".join(f"{name}: {answer or NOTHING_EXTRACTED}" for name, answer in named_answers)
