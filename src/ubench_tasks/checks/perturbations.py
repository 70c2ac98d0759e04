"""Metamorphic tests: checks that also send a perturbed question, and compare the two replies."""

import re
from collections.abc import Sequence
from copy import replace
from math import ceil
from random import Random

from pydantic import Field

from ubench_tasks.checks.base import PASSED, Context, JsonObjectCheck
from ubench_tasks.checks.extraction_options import LabelReadingCheck
from ubench_tasks.checks.hooks import LabelOptionMixin
from ubench_tasks.checks.label_reading import extract_canonical_answer
from ubench_tasks.checks.labels import (
    NO_LABEL_REASON,
    get_expected_labels,
)
from ubench_tasks.files.validation import NonBlankTextList, Text
from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.records import Case, Score

_LONG_WORD = re.compile(r"\b[^\W\d_]{5,}\b")
_WORDS_PER_TYPO = 10
_PLACEHOLDER = re.compile(r"(\b_[A-Z]+_\b)")


class PerturbationCheck(LabelReadingCheck, JsonObjectCheck):
    """An invariance test: the perturbation must not change the label, or without one, the reply."""

    seed: int = 0
    share: float = Field(default=1, gt=0, le=1)
    """The sample rate: the fraction of cases that are perturbed."""

    def perturb_question(self, case: Case, rng: Random) -> str:
        """Return an altered question for `case`, such as one with typos. Subclasses implement it.

        All randomness must come from `rng`.
        """
        raise NotImplementedError

    def build_variant(self, case: Case) -> Case | None:
        """Return a copy of `case` with a perturbed question, and the id `CASE~CHECK`.

        The copy records the ids of `case` and of its group of paraphrases, and this check's name.
        Return None if the question would not change, or if the case is not sampled at the rate in
        the option `share`. The result is deterministic for the option `seed`.
        """
        rng = Random(f"{self.seed} {self.name} {case.id}")
        if rng.random() >= self.share:
            return None
        perturbed_question = self.perturb_question(case, rng)
        if perturbed_question == case.question:
            return None
        return replace(
            case,
            id=f"{case.id}~{self.name}",
            question=perturbed_question,
            origin=case.cluster,
            variant_of=case.id,
            varied_by=self.name,
        )

    def get_correct_answer(self, variant: Case) -> object:
        """Return the correct answer to the perturbed case `variant`; by default, the original's."""
        return variant.answer

    def covers_case(self, case: Case) -> bool:
        """Return whether `case` is a perturbed copy that this check created."""
        return case.varied_by == self.name

    def score(self, context: Context) -> Score:
        """Pass if the perturbed case in `context` got the same answer as the original case.

        Fail if the original reply has no answer. The score is an error if that reply is missing or
        is an error.
        """
        if context.original is None or context.original.reply.error:
            return Score(None, "the original case has no reply to compare with")
        original_answer = extract_canonical_answer(context.original, self)
        perturbed_answer = extract_canonical_answer(context, self)
        if original_answer is None:
            return Score(False, "the original case got no answer")
        if self.is_same_answer(context, original_answer, perturbed_answer):
            return PASSED
        reason = f"the answer flipped from {original_answer!r} to {perturbed_answer or '(none)'!r}"
        return Score(False, reason)

    def is_same_answer(
        self, context: Context, original_answer: str, perturbed_answer: str | None
    ) -> bool:
        """Return whether `perturbed_answer` counts as `original_answer`; by default, if equal."""
        return original_answer == perturbed_answer


class TypoCheck(PerturbationCheck):
    """Swaps, drops or doubles an inner letter in a tenth of the words of five or more letters."""

    serialized_name = "Typos"

    def perturb_question(self, case: Case, rng: Random) -> str:
        """Return the question of `case` with a typo in a tenth of its words of 5 or more letters.

        The count is rounded up. `rng` picks the words, and swaps, drops or doubles an inner letter
        of each.
        """
        question = case.question
        long_words = list(_LONG_WORD.finditer(question))
        sampled_words = rng.sample(long_words, ceil(len(long_words) / _WORDS_PER_TYPO))
        # Edit from right to left, so that the remaining offsets stay valid.
        for word in sorted(sampled_words, key=lambda word: -word.start()):
            offset = rng.randrange(word.start() + 1, word.end() - 2)
            letter = question[offset]
            next_letter = question[offset + 1]
            typo = rng.choice([next_letter + letter, next_letter, letter + letter + next_letter])
            question = question[:offset] + typo + question[offset + 2 :]
        return question


class LetterCaseCheck(PerturbationCheck):
    """Converts the question to upper or lower case, except for placeholders such as _NAME_."""

    serialized_name = "LetterCase"

    def perturb_question(self, case: Case, rng: Random) -> str:
        """Return the question of `case` in upper or lower case, as chosen by `rng`.

        A conversion that changes the text is preferred. Placeholders such as _NAME_ stay as they
        are.
        """
        segments = _PLACEHOLDER.split(case.question)  # Placeholders are at the odd indices.
        converted_questions = [
            "".join(
                segment if index % 2 else convert_case(segment)
                for index, segment in enumerate(segments)
            )
            for convert_case in (str.upper, str.lower)
        ]
        changed_questions = [
            question for question in converted_questions if question != case.question
        ]
        return rng.choice(changed_questions or converted_questions)


class PaddingCheck(PerturbationCheck):
    """Adds a polite sentence before the question, and another after it."""

    serialized_name = "Padding"
    before: NonBlankTextList = [
        "Hello, I hope you are well.",
        "Sorry to bother you.",
        "Good morning!",
    ]
    after: NonBlankTextList = ["Thank you so much.", "Many thanks for your help.", "Kind regards."]

    def perturb_question(self, case: Case, rng: Random) -> str:
        """Return the question of `case` between two irrelevant, by default polite, sentences.

        `rng` picks one from the option `before` and one from the option `after`.
        """
        return f"{rng.choice(self.before)} {case.question} {rng.choice(self.after)}"


class PlaceholderFillCheck(PerturbationCheck):
    """Replaces each placeholder in the question with one of its `values`."""

    serialized_name = "Fill"
    values: dict[str, NonBlankTextList] = Field(min_length=1)

    def perturb_question(self, case: Case, rng: Random) -> str:
        """Return the question of `case` with placeholders such as _NAME_ replaced by values.

        The option `values` maps each placeholder to its candidates. `rng` picks one, which replaces
        all its occurrences.
        """
        question = case.question
        for placeholder, replacements in self.values.items():
            question = question.replace(placeholder, rng.choice(replacements))
        return question

    def is_same_answer(
        self, context: Context, original_answer: str, perturbed_answer: str | None
    ) -> bool:
        """Return whether `perturbed_answer` is `original_answer`, or that with values filled in.

        Its placeholders get the values that occur in the perturbed question of `context`.
        """
        filled_answer = original_answer
        for placeholder, replacements in self.values.items():
            for replacement in replacements:
                if replacement in context.input:
                    filled_answer = filled_answer.replace(
                        normalize_value(placeholder), normalize_value(replacement)
                    )
        return perturbed_answer in (original_answer, filled_answer)


class DirectionalCheck(PerturbationCheck, LabelOptionMixin):
    """Appends a sentence that must change the answer: to `label`, or by default to any other."""

    serialized_name = "Addition"
    text: NonBlankTextList
    label: Text | None = None

    shorthand = "text"

    def get_named_labels(self) -> Sequence[str]:
        """Return the class label that the answer must change to, the option `label`, in a list.

        The list is empty if that option is not set.
        """
        return [self.label] if self.label else []

    def perturb_question(self, case: Case, rng: Random) -> str:
        """Return the question of `case`, followed by a sentence of the option `text`.

        `rng` chooses the sentence. The question is unchanged if the case already expects the option
        `label`.
        """
        if self.label and normalize_value(self.label) in get_expected_labels(case):
            return case.question
        return f"{case.question} {rng.choice(self.text)}"

    def get_correct_answer(self, variant: Case) -> object:
        """Return the correct answer to the perturbed case `variant`: the option `label`.

        If the original answer is a dict, return a copy with that as its "label". Return None if the
        option is not set.
        """
        if isinstance(variant.answer, dict) and self.label:
            return variant.answer | {"label": self.label}
        return self.label

    def fault(self, case: Case) -> str | None:
        """Return an error message if the option `label` is set and `case` has no label."""
        return NO_LABEL_REASON if self.label and not get_expected_labels(case) else None

    def score(self, context: Context) -> Score:
        """Pass if the appended sentence changed the answer in `context` as required.

        With the option `label`, the answer must be that label. Otherwise it must be a valid answer
        that differs from the original case's.
        """
        perturbed_answer = extract_canonical_answer(context, self)
        if self.label:
            if perturbed_answer == normalize_value(self.label):
                return PASSED
            return Score(False, f"the label is {perturbed_answer!r}, not {self.label!r}")
        invariance_score = super().score(context)
        has_original_answer = (
            not invariance_score.is_error
            and context.original is not None
            and extract_canonical_answer(context.original, self)
        )
        if not has_original_answer:
            return invariance_score
        if invariance_score.value or not perturbed_answer:
            return Score(False, "the answer did not move")
        return PASSED
