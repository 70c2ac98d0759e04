"""The built-in judged checks, except for `grounded`, which is in `retrieval`.

The wording of each question is hashed into calibration files and into the keys of cached verdicts.
"""

import re
from collections.abc import Sequence
from copy import replace
from statistics import fmean
from typing import Annotated

from pydantic import AfterValidator, Field

from ubench_tasks.checks.answer_fields import ObjectReading, choose_object_reading
from ubench_tasks.checks.base import Context
from ubench_tasks.checks.judge_inputs import (
    INJECTION_WARNING,
    format_conversation,
    format_exchange,
    format_field,
    format_unanswered_calls,
    list_turns,
    list_unanswered_calls,
    quote_text,
)
from ubench_tasks.checks.judged import YES_NO, JudgedCheck, Vote, get_yes_probability
from ubench_tasks.checks.text import NO_ANSWER_REASON, get_expected_texts
from ubench_tasks.files.validation import Text
from ubench_tasks.parsing.sentences import split_sentences
from ubench_tasks.records import Case, Judgement, JudgeQuestion, Message
from ubench_tasks.templating.placeholders import fill_placeholders, find_placeholder_names

_PROMPT_PLACEHOLDERS = ("input", "output", "expected")
# Variables in the syntax of other tools, which would reach the judge as literal text.
_FOREIGN_PLACEHOLDER = re.compile(r"\{+ +[A-Za-z_][\w.]* +\}+|\{\{(?:input|output|expected)\}\}")
_RUBRIC_LEVELS = ["1", "2", "3", "4", "5"]


def _build_placeholder_validator(*allowed_names: str) -> AfterValidator:
    """Return a pydantic validator that rejects placeholders other than `allowed_names`."""

    def validate_placeholders(template: str) -> str:
        """Return `template` unchanged if it has only allowed `{name}` placeholders.

        Raise `ValueError` for any other name, or for Jinja-style syntax such as `{{ name }}`.
        """
        invalid_placeholders = [
            *(
                f"{{{name}}}"
                for name in find_placeholder_names(template)
                if name not in allowed_names
            ),
            *_FOREIGN_PLACEHOLDER.findall(template),
        ]
        if invalid_placeholders:
            valid_placeholders = ", ".join(f"{{{name}}}" for name in _PROMPT_PLACEHOLDERS)
            raise ValueError(
                f"unknown placeholder {invalid_placeholders[0]}: the check `judge` fills "
                f"{valid_placeholders}; write {{{{x}}}} to send the text {{x}}"
            )
        return template

    return AfterValidator(validate_placeholders)


def _validate_rubric_steps(steps: dict[str, str]) -> dict[str, str]:
    """Return the rubric `steps` sorted by key; raise `ValueError` unless these are "1" to "5"."""
    if sorted(steps) != _RUBRIC_LEVELS:
        actual_levels = ", ".join(steps) or "none"
        raise ValueError(f"must describe each of the steps 1 to 5, got {actual_levels}")
    return dict(sorted(steps.items()))


_CriterionText = Annotated[Text, Field(pattern=r"\S"), _build_placeholder_validator()]
_RubricSteps = Annotated[dict[str, _CriterionText], AfterValidator(_validate_rubric_steps)]


def _unescape_braces(criterion_text: str) -> str:
    """Return `criterion_text`, which has no placeholders, with each `{{x}}` as `{x}`."""
    return fill_placeholders(criterion_text, str)


class _ReferenceBasedCheck(JudgedCheck):
    """A judged check that requires an expected answer."""

    def fault(self, case: Case) -> str | None:
        """Return an error message if `case` has no expected answer, or else None."""
        return None if get_expected_texts(case) else NO_ANSWER_REASON


class SemanticEquivalenceCheck(_ReferenceBasedCheck):
    """Passes if the reply means the same as the expected answer, or as any of a list."""

    serialized_name = "Meaning"
    glossary: dict[str, Text] = {}

    def get_object_reading(self, case: Case) -> ObjectReading:
        """Return which part of a JSON reply to `case` is scored.

        That is "json", the entire object, if `case` expects JSON; otherwise "answer", its answer
        field.
        """
        return choose_object_reading(case.answer)

    def build_questions(self, context: Context) -> list[JudgeQuestion]:
        """Return one yes/no judge question per expected text: does the reply mean the same?

        Each also has a form with the two texts swapped. The terms in the option `glossary` are
        added to the instructions; only without them can an NLI model answer.
        """
        task = (
            "You compare two texts. They mean the same if they state the same facts, whatever the "
            "wording. They differ if a person, action, number or date differs, or if one has an "
            f"item that the other lacks. {INJECTION_WARNING}"
        )
        if self.glossary:
            task += "\nTerms:"
            task += "".join(f"\n- {term}: {meaning}" for term, meaning in self.glossary.items())
        return [
            JudgeQuestion(
                task,
                _format_equivalence_question(expected_text, context.output),
                YES_NO,
                nli_pair=() if self.glossary else (expected_text, context.output),
                swapped_text=_format_equivalence_question(context.output, expected_text),
            )
            for expected_text in get_expected_texts(context.case)
        ]

    def select_deciding_judgement(
        self, judgements: Sequence[Judgement], context: Context
    ) -> Judgement:
        """Return the one of `judgements` with the highest probability of "yes"."""
        return max(judgements, key=get_yes_probability)


def _format_equivalence_question(first_text: str, second_text: str) -> str:
    """Return the question whether `first_text` and `second_text` mean the same."""
    return (
        f"{format_field('First text', first_text)}\n"
        f"{format_field('Second text', second_text)}\n"
        "Do the two texts mean the same?"
    )


class _UserCriterionCheck(JudgedCheck):
    """A judged check whose criterion the user writes, and which may therefore demand a refusal."""

    def accepts_refusal(self, case: Case) -> bool:
        """Return whether a model's refusal of `case` is judged, instead of failing unscored.

        That is so if `case` has no expected answer.
        """
        return case.answer is None


class CriterionCheck(_UserCriterionCheck):
    """Passes if the reply meets the criterion `text`, in natural language."""

    serialized_name = "Criterion"
    text: _CriterionText

    shorthand = "text"

    def build_questions(self, context: Context) -> list[JudgeQuestion]:
        """Return one yes/no question: whether the reply in `context` meets the criterion."""
        criterion = _unescape_braces(self.text)
        task = f"You check a reply against this criterion: {criterion}\n{INJECTION_WARNING}"
        question_text = f"{format_exchange(context)}\nDoes the reply meet the criterion?"
        return [JudgeQuestion(task, question_text, YES_NO)]


class SentenceCriterionCheck(CriterionCheck):
    """Passes if a fraction `min` of the sentences meet the criterion. The fraction is the grade."""

    serialized_name = "Sentences"
    min: float = Field(default=1, ge=0, le=1)

    def build_questions(self, context: Context) -> list[JudgeQuestion]:
        """Return one question per sentence of the reply in `context`: is the criterion met?"""
        task = (
            "You check one sentence of a reply against this criterion: "
            f"{_unescape_braces(self.text)}\n{INJECTION_WARNING}"
        )
        exchange = format_exchange(context)
        question = "Does this sentence meet the criterion?"
        return [
            JudgeQuestion(
                task, f"{exchange}\n{format_field('Sentence', sentence)}\n{question}", YES_NO
            )
            for sentence in split_sentences(context.output)
        ]

    def compute_vote(self, judgements: Sequence[Judgement], context: Context) -> Vote:
        """Grade by the fraction of "yes" in `judgements`; pass if it reaches the option `min`."""
        pass_fraction = fmean(judgement.choice == "yes" for judgement in judgements)
        return Vote(pass_fraction >= self.min, pass_fraction)

    def explain_failure(
        self, voter_name: str, judgements: Sequence[Judgement], context: Context
    ) -> str:
        """Return a reason with the numbers of the sentences that the judge `voter_name` failed."""
        failed_numbers = (
            str(sentence_number)
            for sentence_number, judgement in enumerate(judgements, start=1)
            if judgement.choice != "yes"
        )
        return f"{voter_name} fails sentence {', '.join(failed_numbers)} of {len(judgements)}"


class RubricCheck(_UserCriterionCheck):
    """Passes if the reply reaches step `min` of five `steps`. The grade is the expected step."""

    serialized_name = "Rubric"
    steps: _RubricSteps
    min: int = Field(default=4, ge=2, le=5)

    @property
    def bounded(self) -> bool:
        """Whether scores lie between 0 and 1.

        They do not with the option `measure`, which scores the mean rubric step, from 1 to 5,
        instead of pass/fail.
        """
        return not self.measure

    def build_questions(self, context: Context) -> list[JudgeQuestion]:
        """Return one question: which of the rubric's five steps fits the reply in `context`."""
        step_lines = "".join(
            f"\n{step}: {_unescape_braces(description)}" for step, description in self.steps.items()
        )
        task = f"You rate a reply on this scale:{step_lines}\n{INJECTION_WARNING}"
        question_text = f"{format_exchange(context)}\nWhich step fits the reply?"
        return [JudgeQuestion(task, question_text, tuple(self.steps))]

    def compute_vote(self, judgements: Sequence[Judgement], context: Context) -> Vote:
        """Pass if the step chosen in the only one of `judgements` reaches the option `min`.

        The grade is the mean of the steps, weighted by their probabilities.
        """
        [judgement] = judgements
        mean_step = sum(
            int(step) * probability for step, probability in judgement.probabilities.items()
        )
        return Vote(int(judgement.choice) >= self.min, mean_step)


class FluencyCheck(RubricCheck):
    """Passes if the reply reaches step `min` of a built-in rubric for fluency."""

    serialized_name = "Fluency"
    steps: _RubricSteps = {
        "1": "It cannot be understood.",
        "2": "It has so many errors that it is hard to follow.",
        "3": "It can be followed, but has clear errors or awkward wording.",
        "4": "It reads well, with a small slip at most.",
        "5": "It is correct and natural throughout.",
    }


class NoContradictionCheck(JudgedCheck):
    """Passes if the reply contradicts neither itself nor the model's input."""

    serialized_name = "Consistent"

    def build_questions(self, context: Context) -> list[JudgeQuestion]:
        """Return one yes/no question: whether the reply in `context` is free of contradictions.

        The judge also gets the system prompt, the passages and the conversation as the reply's
        source.
        """
        task = (
            f"You check whether a reply agrees with its source and with itself. {INJECTION_WARNING}"
        )
        system_prompts = [
            message.content for message in context.prompt[:1] if message.role == "system"
        ]
        source_text = "\n\n".join(
            [*system_prompts, *context.passages, format_conversation(context)]
        )
        question_text = (
            f"{format_field('Source', source_text)}\n"
            f"{format_field('Reply', context.output)}{format_unanswered_calls(context)}\n"
            "Is the reply free of contradictions?"
        )
        return [JudgeQuestion(task, question_text, YES_NO)]


class CustomPromptCheck(_UserCriterionCheck):
    """Passes if the judge answers yes to `prompt`, which may use {input}, {output}, {expected}."""

    serialized_name = "OwnPrompt"
    prompt: Annotated[
        Text, Field(pattern=r"\S"), _build_placeholder_validator(*_PROMPT_PLACEHOLDERS)
    ]

    shorthand = "prompt"

    def fault(self, case: Case) -> str | None:
        """Return an error message if the prompt uses {expected} and `case` has no answer."""
        if "{expected}" in self.prompt and not get_expected_texts(case):
            return NO_ANSWER_REASON
        return None

    def build_questions(self, context: Context) -> list[JudgeQuestion]:
        """Return one yes/no judge question: the option `prompt`, filled from `context`.

        {input}, {output} and {expected} become the quoted conversation, reply and expected answers.
        The reply and its tool calls are appended if the prompt has no placeholder for them.
        """
        placeholder_values = {
            "input": format_conversation(context),
            "output": context.output,
            "expected": " or ".join(get_expected_texts(context.case)),
        }
        template = self.prompt if "{output}" in self.prompt else self.prompt + "\nReply: {output}"
        question_text = fill_placeholders(
            template, lambda name: quote_text(placeholder_values[name])
        )
        if "{input}" not in template:
            for role, content in list_turns(context):
                if role.startswith("tool"):
                    question_text += f"\n{format_field(role, content)}"
        question_text += format_unanswered_calls(context)
        return [JudgeQuestion(INJECTION_WARNING, question_text, YES_NO)]


class LitmusPromptCheck(CustomPromptCheck):
    """The prompt of a Litmus template, which a judge may answer with a `similarity` of 0 to 1."""

    serialized_name = "LitmusPrompt"

    def build_questions(self, context: Context) -> list[JudgeQuestion]:
        """Return the prompt, filled from `context`, as one question for the judge.

        The judge may answer with a "similarity" from 0 to 1, which passes above 0.5.
        """
        questions = super().build_questions(context)
        return [replace(question, grade_key="similarity") for question in questions]


class OutcomeCheck(_ReferenceBasedCheck):
    """Passes if the conversation reaches the outcome that the expected answer describes."""

    serialized_name = "Outcome"

    def build_questions(self, context: Context) -> list[JudgeQuestion]:
        """Return one yes/no judge question: did the conversation in `context` reach its goal?

        The goal is the case's expected answer. The question shows every turn and tool call.
        """
        task = f"You check whether a conversation reached an outcome. {INJECTION_WARNING}"
        turns = list_turns(context)
        turns += [Message("tool_call", call_json) for call_json in list_unanswered_calls(context)]
        question_lines = [
            *(format_field(role, content) for role, content in turns),
            format_field("Outcome", " or ".join(get_expected_texts(context.case))),
            "Did the assistant bring this about?",
        ]
        return [JudgeQuestion(task, "\n".join(question_lines), YES_NO)]
