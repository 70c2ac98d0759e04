"""Builds checks from the entries of a benchmark file or of its cases."""

from collections.abc import Sequence
from pathlib import Path

from ubench_tasks.checks import CHECKS
from ubench_tasks.checks.base import Check
from ubench_tasks.checks.case_checks import CaseChecks
from ubench_tasks.checks.extraction_options import inherit_label_options
from ubench_tasks.checks.hooks import get_named_labels, has_mean_metric
from ubench_tasks.checks.perturbations import PerturbationCheck
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.files.validation import KeyPath, Locator
from ubench_tasks.records import Case


class CheckReader:
    """Reads the checks of the benchmark in `directory`. Equal entries share one check.

    Attributes:
        files: The files that the checks depend on.
        checks_with_labels: Each check whose options name a label, with its `file:line`.
    """

    def __init__(self, directory: Path) -> None:
        """Create a reader that resolves the file names in check options against `directory`."""
        self._directory = directory
        self._checks_by_entry: dict[str, Check] = {}
        self.files: list[Path] = []
        self.checks_with_labels: list[tuple[Check, str]] = []

    @property
    def checks(self) -> list[Check]:
        """The distinct checks read so far."""
        return list(self._checks_by_entry.values())

    def read_entry(self, entry: object, locate: Locator, key_path: KeyPath) -> Check:
        """Return the check for `entry`, an item of a YAML `checks` list, with its files loaded.

        Equal entries return the same cached object. A new check's files are appended to `files`,
        and the check to `checks_with_labels` if its options name a class label. An invalid entry
        raises `UbenchError` at `locate(key_path)`, its `file:line`.
        """
        entry_key = repr(entry)
        if entry_key in self._checks_by_entry:
            return self._checks_by_entry[entry_key]
        check = _parse_entry(entry, locate, key_path)
        source_location = locate(key_path)
        self.files += check.load_resources(self._directory, source_location)
        if get_named_labels(check):
            self.checks_with_labels.append((check, source_location))
        if check.better and not check.numeric:
            message = f"`better` requires a numeric check, but {check.name} passes or fails"
            raise UbenchError(message, source_location)
        self._checks_by_entry[entry_key] = check
        return check

    def read_case_checks(
        self, cases: Sequence[Case], benchmark_checks: Sequence[Check] = ()
    ) -> CaseChecks | None:
        """Return one composite check that applies to each of `cases` the checks that it lists.

        Those that read labels inherit `strict` and `pattern` from `benchmark_checks`. Return None
        if no case lists any. An invalid entry raises `UbenchError`.
        """
        checks_by_case = {
            case.id: tuple(
                inherit_label_options(self._read_case_entry(case, entry), benchmark_checks)
                for entry in case.checks
            )
            for case in cases
            if case.checks
        }
        if not checks_by_case:
            return None
        return CaseChecks.model_construct(checks_by_case=checks_by_case)

    def _read_case_entry(self, case: Case, entry: object) -> Check:
        """Return the check for `entry`, an item of the `checks` list of `case`.

        Raise `UbenchError` if `case` is invalid for it, or if it cannot pass or fail a single case:
        a perturbation, an aggregate metric, a number without `min` or `max`, or a check with the
        option `phases`.
        """
        check = self.read_entry(entry, lambda _: case.source_location, ("checks",))
        if (
            isinstance(check, PerturbationCheck)
            or check.phases
            or not has_mean_metric(check)
            or not check.covers_case(case)
        ):
            message = f"the check {check.name} belongs in the benchmark file, not in a case"
            raise UbenchError(message, case.source_location)
        if check.numeric:
            raise UbenchError(
                f"in a case, the check {check.name} needs `min` or `max`", case.source_location
            )
        check.validate_case(case)
        return check


def _parse_entry(entry: object, locate: Locator, key_path: KeyPath) -> Check:
    """Return the check for `entry`, which is `kind`, `{kind: value}` or `{kind: {option: value}}`.

    An unknown kind or invalid option raises `UbenchError` at `locate(key_path)`.
    """
    if isinstance(entry, str):
        entry = {entry: None}
    if not isinstance(entry, dict) or len(entry) != 1:
        message = "a check must be a name, or one name with its options indented below it"
        raise UbenchError(message, locate(key_path))
    [(kind, options)] = entry.items()
    if kind not in CHECKS:
        raise UbenchError(format_unknown_choice("check", kind, CHECKS), locate(key_path))
    check_class = CHECKS[kind]
    if options is None:
        options = {}
    elif not isinstance(options, dict):
        if check_class.shorthand is None:
            message = f"the check {kind} takes only named options, got {options!r:.80}"
            raise UbenchError(message, locate(key_path))
        options = {check_class.shorthand: options}
    named_options = {"name": check_class.get_default_name(kind, options), **options}
    return check_class.parse_data(named_options, locate, (*key_path, kind))
