"""Collects the labels that extraction recognizes in the replies of one benchmark."""

from collections.abc import Iterable, Sequence

from ubench_tasks.checks import Check
from ubench_tasks.checks.extraction_options import LabelReadingCheck
from ubench_tasks.checks.label_reading import get_expected_labels
from ubench_tasks.parsing.extraction.vocabulary import NO_LABELS, LabelVocabulary
from ubench_tasks.records import Case, as_text


class LabelIndex:
    """The expected labels of a benchmark's cases, at each `path` at which a check reads one."""

    def __init__(self, checks: Iterable[Check], cases: Sequence[Case]) -> None:
        """Collect the labels of `cases` for those of `checks` that read labels."""
        self._checks_by_path = {
            check.path: check for check in checks if isinstance(check, LabelReadingCheck)
        }
        self._cases_by_id = {case.id: case for case in cases}
        self._vocabulary = self._extend_vocabulary(NO_LABELS, cases)

    def get_vocabulary(self, cases: Sequence[Case]) -> LabelVocabulary:
        """Return the benchmark's labels, with any others that `cases` expect.

        Cases from a log or a training file can have labels that no test case has.
        """
        if not self._checks_by_path:
            return NO_LABELS
        foreign_cases = [case for case in cases if self._cases_by_id.get(case.id) is not case]
        return self._extend_vocabulary(self._vocabulary, foreign_cases)

    def _extend_vocabulary(
        self, vocabulary: LabelVocabulary, cases: Sequence[Case]
    ) -> LabelVocabulary:
        """Return `vocabulary` with the expected labels of `cases`; itself if it has them all."""
        labels: set[str] = set()
        numeric_labels: set[str] = set()
        for path, check in self._checks_by_path.items():
            for case in map(check.project_case, cases) if path else cases:
                labels.update(get_expected_labels(case))
                if type(case.answer) in (int, float):
                    numeric_labels.add(as_text(case.answer))
        if labels <= vocabulary.labels and numeric_labels <= vocabulary.numeric_labels:
            return vocabulary
        return LabelVocabulary(
            labels | vocabulary.labels, numeric_labels | vocabulary.numeric_labels
        )
