"""A benchmark's `prompt`: a sandboxed Jinja template over a case's keys, but never its answer."""

from collections.abc import Sequence
from functools import partial

from ubench_tasks.data.columns import QUESTION_ALIASES, may_reveal_answer
from ubench_tasks.errors import UbenchError, describe_exception, format_unknown_choice
from ubench_tasks.parsing.json_values import MISSING, get_at_path
from ubench_tasks.records import Case, as_text
from ubench_tasks.templating.placeholders import find_placeholder_names

_BUILT_IN_VARIABLES = ("question", "id", "category", "source", "context")


class Passages(list[str]):
    """A list of passages that a template can index or loop over, and that renders as paragraphs."""

    def __str__(self) -> str:
        """Return the passages, separated by blank lines."""
        return "\n\n".join(self)


class PromptTemplate:
    """A compiled prompt template. `source_location` is its `file:line`, for error messages.

    Attributes:
        text: The source of the template.
        variables: The sorted names of the variables that it uses.
    """

    def __init__(self, text: str, source_location: str) -> None:
        """Compile the Jinja source `text`.

        Raise `UbenchError` at `source_location` if it is invalid, uses no variable, or would show
        the expected answer.
        """
        from jinja2 import TemplateSyntaxError, Undefined, meta

        from ubench_tasks.templating.jinja import LimitedSandbox, render_jinja_template

        def finalize_value(value: object) -> object:
            """Return `value` as the template prints it: JSON, unless it is text or passages."""
            return value if isinstance(value, Passages | Undefined) else as_text(value)

        self.text = text
        self._source_location = source_location
        sandbox = LimitedSandbox(finalize=finalize_value)
        try:
            self.variables = sorted(meta.find_undeclared_variables(sandbox.parse(text)))
            self._render_variables = partial(render_jinja_template, sandbox.compile_template(text))
        except TemplateSyntaxError as error:
            message = f"prompt, in its line {error.lineno}: {error.message}"
            raise UbenchError(message, source_location) from None
        if answer_variables := list(filter(may_reveal_answer, self.variables)):
            message = f"prompt: {answer_variables[0]} would show the model the expected answer"
            raise UbenchError(message, source_location)
        if not self.variables or "question" in find_placeholder_names(text):
            raise UbenchError("prompt: write a key of the case as {{ question }}", source_location)

    def validate_variables(self, cases: Sequence[Case]) -> None:
        """Raise `UbenchError` if the template uses a variable that none of `cases` has."""
        for variable_name in self.variables:
            if all(_get_variable(case, variable_name) is MISSING for case in cases):
                field_names = {key for case in cases for key in case.fields}
                valid_names = {*_BUILT_IN_VARIABLES, *field_names} - {variable_name}
                message = f"prompt: {format_unknown_choice('variable', variable_name, valid_names)}"
                raise UbenchError(message, self._source_location)

    def render_case(self, case: Case) -> str:
        """Return the template rendered with the keys of `case`, or raise `UbenchError`.

        The text of the case is never evaluated as a template.
        """
        try:
            variable_values = {name: _get_variable(case, name) for name in self.variables}
            return self._render_variables(
                {name: value for name, value in variable_values.items() if value is not MISSING}
            )
        except Exception as error:
            message = (
                f"the prompt at {self._source_location} cannot be rendered for this case "
                f"({describe_exception(error)})"
            )
            raise UbenchError(message, case.source_location) from None


def _get_variable(case: Case, variable_name: str) -> object:
    """Return the value of the template variable `variable_name` for `case`, or `MISSING`.

    It is a built-in key such as "question" or "context", or else one of the case's own fields.
    """
    if variable_name in ("context", "contexts"):
        case_context = case.inputs.get("context", MISSING)
        if case_context is MISSING or isinstance(case_context, str):
            return case_context
        return Passages(case.passages)
    if variable_name in _BUILT_IN_VARIABLES:
        return getattr(case, variable_name)
    field_value = get_at_path(case.fields, variable_name, None)
    if field_value is not None:
        return field_value
    # A column such as `text` or `input` has become the question.
    return case.question if variable_name in QUESTION_ALIASES else MISSING
