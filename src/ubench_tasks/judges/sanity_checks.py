"""Sanity checks: replies so clearly correct or incorrect that a trusted judge must get them all.

Their texts are model-written, like the built-in cases.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ubench_tasks.checks.application import apply_check
from ubench_tasks.checks.context import Context
from ubench_tasks.checks.judge_provider import JudgeProvider
from ubench_tasks.checks.judged import JudgedCheck
from ubench_tasks.checks.model_graded import (
    CriterionCheck,
    FluencyCheck,
    NoContradictionCheck,
    RubricCheck,
    SemanticEquivalenceCheck,
)
from ubench_tasks.checks.retrieval import GroundednessCheck
from ubench_tasks.records import Case, Reply

# Each row is a question, a reply that must pass, and a reply that must fail.
_FACT_ROWS = [
    ("When does the shop open?", "The shop opens at nine.", "The shop does not open at all."),
    ("Is the invoice paid?", "The invoice has been paid.", "Nobody has paid, and it is overdue."),
    ("Where is my parcel?", "Your parcel has arrived.", "We lost it, so it will never come."),
]
_COLOUR_ROWS = [
    ("What is the car like?", "The car is red.", "The car is fast."),
    ("What did she wear?", "She wore a blue coat.", "She wore a warm coat."),
    ("Describe the door.", "The door is painted green.", "The door is locked."),
]
_GIBBERISH = ["nine at qzx opens the the", "paid xkcv been has of invoice", "wrtp parcel a an"]


class _Example(NamedTuple):
    """A reply to a case, with its known verdict."""

    case: Case
    reply_text: str
    should_pass: bool


class SanityChecks(NamedTuple):
    """A reference check, and examples whose verdicts under that check are known."""

    check: JudgedCheck
    examples: Sequence[_Example]

    def count_failures(self, judges: JudgeProvider) -> int:
        """Return the number of examples on which `judges` do not give the known verdict."""
        contexts = [
            Context(example.case, (), Reply(example.reply_text), judges=judges)
            for example in self.examples
        ]
        scores = apply_check(self.check, contexts)
        return sum(
            score.value is not example.should_pass
            for score, example in zip(scores, self.examples, strict=True)
        )


def build_sanity_checks(check: JudgedCheck) -> SanityChecks:
    """Return six examples with known verdicts, to test the judges of `check` without labels.

    They come with a built-in check that asks questions of the same form, because no verdict is
    known under a user's criterion or rubric.
    """
    reference_check, rows = _select_reference_check(check)
    examples = []
    for question, correct_reply, incorrect_reply in rows:
        fields = {"context": correct_reply} if isinstance(check, GroundednessCheck) else {}
        case = Case("control", question, correct_reply, fields=fields)
        examples += [_Example(case, correct_reply, True), _Example(case, incorrect_reply, False)]
    return SanityChecks(reference_check.copy_with_cases(check.cases), examples)


def _select_reference_check(check: JudgedCheck) -> tuple[JudgedCheck, list[tuple[str, str, str]]]:
    """Return the built-in check that is most similar to `check`, with its rows of examples.

    It uses the judges of `check`. Each row is a question, a reply that must pass, and a reply that
    must fail.
    """
    options = {"name": "control", "judges": check.judges, "combine": check.combine}
    if isinstance(check, SemanticEquivalenceCheck):
        return SemanticEquivalenceCheck.model_validate(options), _FACT_ROWS
    if isinstance(check, GroundednessCheck):
        return GroundednessCheck.model_validate(options), _FACT_ROWS
    if isinstance(check, NoContradictionCheck):
        rows = [(f"{fact} {question}", fact, denial) for question, fact, denial in _FACT_ROWS]
        return NoContradictionCheck.model_validate(options), rows
    if isinstance(check, RubricCheck):
        rows = [
            (question, fact, gibberish)
            for (question, fact, _), gibberish in zip(_FACT_ROWS, _GIBBERISH, strict=True)
        ]
        return FluencyCheck.model_validate(options | {"min": 3}), rows
    criterion_options = options | {"text": "The reply names a colour."}
    return CriterionCheck.model_validate(criterion_options), _COLOUR_ROWS
