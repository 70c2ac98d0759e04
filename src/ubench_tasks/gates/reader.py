"""Parses and validates the `gates` key of a benchmark file."""

from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from pathlib import Path

from ubench_tasks.checks import Check
from ubench_tasks.checks.hooks import has_mean_metric
from ubench_tasks.checks.refusal import RefusalCheck
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files.validation import KeyPath, Locator, ensure_list
from ubench_tasks.formatting import format_count
from ubench_tasks.gates.base import Gate
from ubench_tasks.gates.baseline import BaselineGate, BaselineRule
from ubench_tasks.gates.threshold import Rule, ThresholdGate
from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.records import Case


def infer_check_direction(check: Check, gate_entries: Mapping[str, object] | None) -> Check:
    """Return `check` with `better` set from `gate_entries`, if it is numeric and has none.

    Gates with only `min` imply that higher is better, and gates with only `max` that lower is.
    """
    if not check.numeric or check.better:
        return check
    check_entries = ensure_list((gate_entries or {}).get(check.name))
    bound_names = {
        bound_name
        for entry in check_entries
        for bound_name in ("min", "max")
        if isinstance(entry, dict) and bound_name in entry
    }
    if len(bound_names) != 1:
        return check
    return check.model_copy(update={"better": "higher" if "min" in bound_names else "lower"})


@dataclass(frozen=True)
class GateReader:
    """Builds the gates of one benchmark, and rejects those that do not fit its cases or checks."""

    benchmark_name: str
    directory: Path
    """The directory to which baseline paths are relative."""
    repeats: int
    cases: Sequence[Case]
    locate: Locator
    """Maps a key path in the benchmark file to the source location for an error."""

    def read_gates(
        self, gate_entries: Mapping[str, object] | None, checks: Sequence[Check]
    ) -> tuple[Gate, ...]:
        """Build the gates on `checks` from `gate_entries`, the value of the key `gates`.

        If `gate_entries` is None, every case must pass every boolean check. Otherwise such a gate
        is added only for an unlisted check that is gated by default, such as one with `min` or
        `max`. An empty mapping gives no gates. Raise `UbenchError` for an unknown check, or an
        invalid or duplicate gate.
        """
        checks_by_name = {check.name: check for check in checks}
        implied_names = []
        if gate_entries is None:
            gate_entries = {check.name: "all" for check in checks if not check.numeric}
        elif gate_entries:
            implied_names = [
                check.name
                for check in checks
                if check.name not in gate_entries and self._is_gated_by_default(check)
            ]
            gate_entries = {**gate_entries, **dict.fromkeys(implied_names, "all")}
        gates_by_name: dict[str, Gate] = {}
        for check_name, check_entries in gate_entries.items():
            check_path = ("gates", check_name)
            if check_name not in checks_by_name:
                message = format_unknown_choice("check", check_name, checks_by_name)
                raise UbenchError(message, self.locate(check_path))
            for entry_index, entry in enumerate(ensure_list(check_entries) or [{}]):
                is_listed = isinstance(check_entries, list)
                key_path = (*check_path, entry_index) if is_listed else check_path
                gate = self._build_gate(checks_by_name[check_name], entry, key_path)
                if gate.name in gates_by_name:
                    raise UbenchError(f"the gate {gate.name} is given twice", self.locate(key_path))
                gates_by_name[gate.name] = replace(gate, is_implied=check_name in implied_names)
        return tuple(gates_by_name.values())

    def _is_gated_by_default(self, check: Check) -> bool:
        """Return whether `check` must pass on every case unless a gate names it.

        That includes `refuses` if a case expects only a refusal, since other gates omit that case.
        """
        return check.is_gated_by_default or (
            isinstance(check, RefusalCheck)
            and any(case.expects_only_refusal for case in self.cases)
        )

    def _build_gate(self, check: Check, entry: object, key_path: KeyPath) -> Gate:
        """Build the gate on `check` that `entry` defines at `key_path`.

        It is a baseline gate if `entry` has the key `baseline`, and otherwise a threshold gate.
        Raise `UbenchError` if `entry` is invalid for `check`.
        """
        if isinstance(entry, dict) and "baseline" in entry:
            return self._build_baseline_gate(check, entry, key_path)
        rule = Rule.parse_data(
            self._expand_shorthand(check, entry, key_path), self.locate, key_path
        )
        if error_message := self._find_rule_error(check, rule):
            raise UbenchError(error_message, self.locate(key_path))
        return ThresholdGate(check, rule)

    def _build_baseline_gate(
        self, check: Check, entry: dict[str, object], key_path: KeyPath
    ) -> BaselineGate:
        """Build a gate on `check` from `entry`, which has the key `baseline`.

        Its value is the baseline file's path, relative to the benchmark's directory. Raise
        `UbenchError` if the check's metric is not a mean of case scores, or if `tolerance` is
        combined with `alpha` or a numeric check.
        """
        if not has_mean_metric(check):
            message = (
                f"`baseline` needs per-case scores, and {check.name} has none; put it on `label`"
            )
            raise UbenchError(message, self.locate(key_path))
        rule = BaselineRule.parse_data(entry, self.locate, key_path)
        if "tolerance" in entry and (check.numeric or rule.alpha is not None):
            cause = f"{check.name} is numeric" if check.numeric else "`alpha` is stated"
            message = f"`tolerance` has no effect: {cause}, so the sign test alone decides"
            raise UbenchError(message, self.locate((*key_path, "tolerance")))
        return BaselineGate(
            check,
            benchmark_name=self.benchmark_name,
            path=self.directory / rule.baseline,
            alpha=rule.alpha,
            tolerance=rule.tolerance,
            case_ids=frozenset(case.id for case in self.cases if not case.is_blocked),
        )

    def _expand_shorthand(
        self, check: Check, entry: object, key_path: KeyPath
    ) -> dict[str, object]:
        """Return the long form of `entry`, which may be "all" or a minimum rate.

        "all" becomes `min: 1`, or `max: 0` if lower is better, and a number becomes `min`. A
        mapping is unchanged, except that `repeats` makes `min` default to 1. Raise `UbenchError` at
        `key_path` for a number unless `check` is a rate for which higher is better.
        """
        if isinstance(entry, dict):
            return {"min": 1} | entry if "repeats" in entry else entry
        if entry == "all" and not check.numeric:
            return {"min": 1} if check.higher_is_better else {"max": 0}
        if check.direction < 1 or not check.bounded:
            message = f"the gate on {check.name} must be {{min: …}} or {{max: …}}, got {entry!r}"
            raise UbenchError(message, self.locate(key_path))
        return {"min": entry}

    def _find_rule_error(self, check: Check, rule: Rule) -> str | None:
        """Return why `rule` is invalid for `check` in this benchmark, or None if it is valid.

        The thresholds must be present, ordered and in range, `tag` must exist, and `quantile`,
        `confident` and `repeats` must suit the check and the benchmark.
        """
        thresholds = [threshold for threshold in (rule.min, rule.max) if threshold is not None]
        if not thresholds:
            return f"the gate on {check.name} needs min or max"
        if thresholds != sorted(thresholds):
            return f"`min` must not be above `max`, got {rule.min:g} and {rule.max:g}"
        for threshold in thresholds:
            if check.bounded and not 0 <= threshold <= 1:
                return f"a rate must lie between 0 and 1, got {threshold:g}; write 90% as 0.9"
        if rule.tag is not None:
            case_tags = {tag for case in self.cases for tag in case.tags}
            if normalize_value(rule.tag) not in case_tags:
                return format_unknown_choice("tag", rule.tag, case_tags)
        if rule.quantile is not None and not check.numeric:
            return f"`quantile` requires a numeric check, and {check.name} is boolean"
        if rule.confident and (not check.bounded or rule.quantile is not None):
            return "`confident` requires a rate, not an unbounded number or a quantile"
        if rule.repeats:
            if check.numeric or not check.higher_is_better or not has_mean_metric(check):
                return f"`repeats` requires a check that passes or fails, unlike {check.name}"
            if rule.repeats > self.repeats:
                available_repeats = format_count(self.repeats, "repeat")
                return (
                    f"`repeats` is {rule.repeats}, but the benchmark has only {available_repeats}"
                )
        return None
