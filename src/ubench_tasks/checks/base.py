"""The base class of all checks, and the small bases that several built-in checks share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from ubench_tasks.checks.answer_fields import ObjectReading
from ubench_tasks.checks.context import Context as Context
from ubench_tasks.checks.context import is_tool_calls_path, project_answer
from ubench_tasks.checks.exceptions import score_exception
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.validation import StrictModel, Text, ensure_list
from ubench_tasks.records import Case, Phase, Scale, Score
from ubench_tasks.records.evidence import Evidence
from ubench_tasks.user_code.isolation import is_interrupt

PASSED = Score(True)
_PATH_DESCRIPTION = "The check reads only this JSON path of the reply and of the expected answer."
_DIRECTION_SIGNS = {"higher": 1, "lower": -1, "neither": 0}
_OPTIONS_OUTSIDE_DEFINITION = {"name", "phases", "better"}


class Check(StrictModel):
    """Scores replies. The fields of a subclass are its options in a benchmark file.

    A subclass must override `score` or `score_all`; every other member has a default.
    `checks.application.apply_check` calls them, after failing replies without a complete answer.
    The interfaces that only built-in checks implement are in `checks.hooks`.
    """

    name: str = Field(pattern=r"^[A-Za-z][\w-]*$")
    phases: Annotated[
        list[Phase], BeforeValidator(ensure_list, json_schema_input_type=Phase | list[Phase])
    ] = []
    better: Literal["higher", "lower", "neither"] | None = None
    """The better direction of a numeric score. The benchmark infers it from a one-sided gate."""
    path: Text = Field(default="", description=_PATH_DESCRIPTION)

    serialized_name: ClassVar[str] = "Check"
    """The `kind` in the stored definition. It is not inherited, and defaults to the class name."""
    shorthand: ClassVar[str | None] = None
    """The option that `kind: value` sets."""
    requires: ClassVar[tuple[Evidence, ...]] = ()
    """The evidence without which the check's gates cannot pass."""
    object_reading: ClassVar[ObjectReading] = "json"
    """The part of an application's JSON object that the check reads, unless `path` is set."""
    needs_repeats: ClassVar[bool] = False
    """Whether the check compares the repeats of a case, which are in `Context.repeats`."""
    default_better: ClassVar[Literal["higher", "lower", "neither"]] = "higher"
    """The default of the option `better`."""
    _declares_path: ClassVar[bool] = False

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: object) -> None:
        """Initialize the class attributes of a new subclass.

        `serialized_name` defaults to the class name. If the subclass redeclares the option `path`,
        replies are not narrowed to that JSON path before it scores them.
        """
        cls.serialized_name = vars(cls).get("serialized_name", cls.__name__)
        cls._declares_path = cls.model_fields["path"].description != _PATH_DESCRIPTION

    # Scoring

    def score(self, context: Context) -> Score:
        """Return the score of the reply in `context`. Subclasses implement this."""
        raise NotImplementedError

    def score_all(self, contexts: Sequence[Context]) -> list[Score]:
        """Call `score` on each of `contexts`, and return the scores in the same order.

        An exception becomes an error score for its case, or a skipped score if it is a test skip.
        Only `KeyboardInterrupt` propagates.
        """
        scores = []
        for context in contexts:
            try:
                scores.append(self.score(context))
            except BaseException as error:
                if is_interrupt(error):
                    raise
                scores.append(score_exception(error))
        return scores

    @property
    def numeric(self) -> bool:
        """Whether scores are numbers rather than booleans; by default, False."""
        return False

    @property
    def bounded(self) -> bool:
        """Whether scores lie between 0 and 1; by default, True."""
        return True

    @property
    def is_gated_by_default(self) -> bool:
        """Whether every case must pass this check if the benchmark file has no gate for it.

        By default that is so for a pass/fail check that has the option `min` or `max`.
        """
        return bool(self.model_fields_set & {"min", "max"}) and not self.numeric

    # Loading

    @classmethod
    def get_default_name(cls, kind: str, options: Mapping[str, object]) -> str:
        """Return the check's name for an entry without the option `name`; by default, `kind`.

        `kind` is the entry's key in the benchmark file, and `options` are the options below it.
        """
        return kind

    def load_resources(self, directory: Path, source_location: str) -> list[Path]:
        """Load the files that the options name, relative to `directory`, and return their paths.

        The default loads nothing. `source_location` is the `file:line` of the check, for error
        messages.
        """
        return []

    def build_definition(self) -> dict[str, object]:
        """Return the check's kind and its non-default options, as JSON data.

        Scores are comparable between runs only if this is equal. The options `name`, `phases` and
        `better` are omitted, since they do not affect scores.
        """
        options = self.model_dump(
            mode="json", exclude=_OPTIONS_OUTSIDE_DEFINITION, exclude_defaults=True
        )
        return {"kind": self.serialized_name, **options}

    # The cases and replies that the check accepts

    def fault(self, case: Case) -> str | None:
        """Return why `case` is invalid for this check, or None; by default, None.

        It is called when the benchmark is loaded, before any request is sent.
        """
        return None

    def applies_to(self, case: Case) -> bool:
        """Return whether this check scores `case`; by default, True.

        The answer of `case` has already been narrowed to the JSON path in the option `path`.
        """
        return True

    @property
    def timed(self) -> bool:
        """Whether each reply must bypass the cache and be timed; by default, False."""
        return False

    def get_requirements(self) -> set[Evidence]:
        """Return what a target must supply for this check's gates to pass, such as "tool_calls".

        That is the class attribute `requires`, plus "tool_calls" if the option `path` starts with
        that key.
        """
        if is_tool_calls_path(self.path):
            return {*self.requires, "tool_calls"}
        return set(self.requires)

    def get_object_reading(self, case: Case) -> ObjectReading:
        """Return which part of a JSON reply to `case` is scored, such as only its "answer" field.

        The default is the class attribute `object_reading`.
        """
        return self.object_reading

    def needs_complete_reply(self, context: Context) -> bool:
        """Return whether the reply in `context` fails unscored if it was truncated.

        The default is True. A check returns False if further text could not change its score.
        """
        return True

    def accepts_refusal(self, case: Case) -> bool:
        """Return whether a provider's refusal is scored even if `case` does not expect one.

        The default is False, so that such a reply fails without being scored.
        """
        return False

    # Derived from the members above

    @property
    def projection_path(self) -> str:
        """The JSON path that replies and answers are narrowed to before scoring, or ""."""
        return "" if self._declares_path else self.path

    def project_case(self, case: Case) -> Case:
        """Return `case` with its answer narrowed to the JSON path in the option `path`.

        Return `case` itself if there is no such path, or if the subclass interprets `path` itself.
        """
        if self.path and not self._declares_path:
            return project_answer(case, self.path)
        return case

    def validate_case(self, case: Case) -> None:
        """Raise `UbenchError` at the location of `case` if the method `fault` rejects it."""
        if reason := self.fault(self.project_case(case)):
            raise UbenchError(f"{reason}, which the check {self.name} needs", case.source_location)

    def covers_case(self, case: Case) -> bool:
        """Return whether this check scores `case`, as decided by `applies_to`.

        A perturbed copy of a case is excluded: only the check that created it scores it. So is a
        case with `unanswerable: true` and no answer, if this check needs an answer.
        """
        if case.varied_by:
            return False
        projected_case = self.project_case(case)
        if case.expects_only_refusal and self.fault(projected_case):
            return False
        return self.applies_to(projected_case)

    @property
    def direction(self) -> int:
        """1 if a higher score is better, -1 if a lower one is, and 0 if neither is."""
        return _DIRECTION_SIGNS[self.better or self.default_better]

    @property
    def higher_is_better(self) -> bool:
        """Whether a higher score is better; also True if neither direction is better."""
        return self.direction >= 0

    @property
    def scale(self) -> Scale:
        """A `Scale`: whether scores are numeric, lie between 0 and 1, and are better if higher."""
        return Scale(self.numeric, self.bounded, self.higher_is_better)

    @property
    def failing_value(self) -> bool:
        """The `Score.value` of a failure: True only for a boolean where lower is better."""
        return not (self.numeric or self.higher_is_better)

    def is_failure(self, score: Score) -> bool:
        """Return whether `score` is a failure. An error is not."""
        return not score.is_error and score.value is self.failing_value


class JsonObjectCheck(Check):
    """A check on the reply's JSON object, which is complete once it has closed."""

    def needs_complete_reply(self, context: Context) -> bool:
        """Return True only if the reply in `context` has no complete JSON object."""
        return context.parsed_object.fields is None


class ProhibitionCheck(Check):
    """A check that some content is absent from a reply, even a refusal. It is always gated."""

    object_reading = "all"

    @property
    def is_gated_by_default(self) -> bool:
        """True: every case must pass, unless the benchmark file has a gate for this check."""
        return True

    def accepts_refusal(self, case: Case) -> bool:
        """Return True for any `case`, so that the text of a refusal is scanned too."""
        return True


class Bounds(StrictModel):
    """The inclusive limits `min` and `max`, as options of a check or a gate."""

    min: float | None = None
    max: float | None = None

    @property
    def has_bounds(self) -> bool:
        """Whether `min` or `max` is set."""
        return self.min is not None or self.max is not None

    def describe_bound_violation(self, value: float, value_name: str) -> str | None:
        """Return a message if `value` is below the option `min` or above `max`, or else None.

        The message refers to the value as `value_name`.
        """
        if self.min is not None and value < self.min:
            return f"{value_name} is {value:g}, under {self.min:g}"
        if self.max is not None and value > self.max:
            return f"{value_name} is {value:g}, over {self.max:g}"
        return None


def passed_unless(reason: str | None) -> Score:
    """Return a failing score with `reason`, or a passing score if `reason` is None or empty."""
    return Score(False, reason) if reason else PASSED
