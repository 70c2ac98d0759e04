"""Applies a check to replies: selects what it reads, and fails replies without an answer."""

from collections.abc import Sequence
from copy import replace

from ubench_tasks.checks.answer_fields import NoAnswerFieldError, is_json_expected
from ubench_tasks.checks.base import Check, Context
from ubench_tasks.checks.exceptions import score_exception
from ubench_tasks.checks.hooks import LabelProbabilitiesMixin
from ubench_tasks.errors import UbenchError
from ubench_tasks.parsing.normalization import normalize_text
from ubench_tasks.records import Reply, Score
from ubench_tasks.user_code.isolation import is_interrupt

_PATH_ADVICE = "name the answer with the option `path`, or read all of it with `path: .`"
_JSON_ADVICE = (
    "name the answer with the option `path`, or add a check that reads JSON, such as `json`"
)


def reads_json(check: Check) -> bool:
    """Return whether `check` reads a JSON reply as JSON, entirely or at its option `path`.

    If not, it reads the reply's answer field, such as "answer", or treats the reply as text.
    """
    return check.object_reading == "json" or bool(check.path)


def apply_check(check: Check, contexts: Sequence[Context]) -> list[Score]:
    """Return the score of `check` for each of `contexts`, in the same order.

    The check sees only the part of a reply that it reads: its option `path`, or the answer field of
    an application's JSON object. An empty, truncated or refused reply fails unscored, unless the
    check or the case allows it.
    """
    if reads_json(check) or not any(context.reply.is_structured for context in contexts):
        return _score_complete_answers(check, contexts)
    selections = [_select_answer(check, context) for context in contexts]
    selected_contexts = [selection for selection in selections if isinstance(selection, Context)]
    selected_scores = iter(_score_complete_answers(check, selected_contexts))
    return [
        _adjust_for_answer_field(check, next(selected_scores), context, selection)
        if isinstance(selection, Context)
        else selection
        for context, selection in zip(contexts, selections, strict=True)
    ]


def _select_answer(check: Check, context: Context) -> Context | Score:
    """Return `context`, narrowed to the answer field if its reply is an application's JSON object.

    That field has a key such as "answer" or "result". `context` is unchanged if `check` reads the
    entire object. Return an error score if there is no such field and JSON is not expected.
    """
    if not context.reply.is_structured:
        return context
    object_reading = check.get_object_reading(context.case)
    if object_reading in ("json", "all"):
        return context
    may_read_object = is_json_expected(context.expected) or (
        object_reading == "answer_or_json" and context.expects_json
    )
    if isinstance(context.answer_field, NoAnswerFieldError) and not may_read_object:
        return Score(None, f"{context.answer_field}; {_PATH_ADVICE}")
    return context.answer_context


def _adjust_for_answer_field(
    check: Check, score: Score, context: Context, scored_context: Context
) -> Score:
    """Return the `score` of `check`, corrected for a JSON reply's answer field, such as "answer".

    Unless JSON is expected, a pass becomes an error if the reply in `context` has no such field,
    and a failure if the field is unexpectedly empty. A failure's reason names the field if
    `scored_context` had only that field. An error, or a text reply's score, is unchanged.
    """
    if not context.reply.is_structured or score.value is None:
        return score
    answer_field = context.answer_field
    is_failure = check.is_failure(score)
    if isinstance(answer_field, NoAnswerFieldError):
        is_object_valid = context.expects_json or check.get_object_reading(context.case) == "json"
        if not (is_object_valid or is_failure):
            return Score(None, f"{answer_field}; {_JSON_ADVICE}")
    elif context.answer_context.is_output_empty and not is_failure:
        if not (context.expects_json or context.case.expects_empty_reply):
            return Score(check.failing_value, f"the reply's field {answer_field.path} is empty")
    elif scored_context is not context and answer_field.path and is_failure:
        return replace(score, reason=f"{score.reason} (in the field {answer_field.path})")
    return score


def _score_complete_answers(check: Check, contexts: Sequence[Context]) -> list[Score]:
    """Score those `contexts` that have a complete answer with `check`, and fail the others.

    An answer is incomplete if it is empty, truncated, refused, or absent at the check's `path`.
    """
    failure_reasons: dict[int, str] = {}
    if check.projection_path:
        contexts = list(contexts)
        for index, context in enumerate(contexts):
            if projected_context := _project_context(check, context):
                contexts[index] = projected_context
            else:
                failure_reasons[index] = f"the reply has no {check.path}"
    if not isinstance(check, LabelProbabilitiesMixin):
        for index, context in enumerate(contexts):
            if (
                context.is_output_empty
                or context.reply.finish_reason != "stop"
                or context.reply.is_refusal
            ):
                reason = _describe_missing_answer(check, context)
                if reason:
                    failure_reasons[index] = reason
    if not failure_reasons:
        return _score_batch(check, contexts)
    answered_contexts = [
        context for index, context in enumerate(contexts) if index not in failure_reasons
    ]
    answered_scores = iter(_score_batch(check, answered_contexts))
    return [
        Score(check.failing_value, failure_reasons[index])
        if index in failure_reasons
        else next(answered_scores)
        for index in range(len(contexts))
    ]


def _score_batch(check: Check, contexts: Sequence[Context]) -> list[Score]:
    """Return `check.score_all(contexts)`; if that raises, the same error or skip for every context.

    `UbenchError` and `KeyboardInterrupt` propagate. A subclass may have overridden `score_all`
    without an exception handler.
    """
    try:
        return check.score_all(contexts)
    except UbenchError:
        raise
    except BaseException as error:
        if is_interrupt(error):
            raise
        return [score_exception(error)] * len(contexts)


def _project_context(check: Check, context: Context) -> Context | None:
    """Return `context` with its reply and expected answer reduced to the JSON path `check.path`.

    The linked contexts, of the case's other repeats and of its unperturbed original, are reduced
    too. Return None if the reply has no value at that path.
    """

    def project_related(related_context: Context) -> Context:
        """Return `related_context`, a repeat or an unperturbed case, narrowed to the check's path.

        If its reply has no value at that JSON path, it gets an empty reply that keeps any error.
        """
        return related_context.project_to_path(check.path) or replace(
            related_context, reply=Reply(error=related_context.reply.error)
        )

    projected_context = context.project_to_path(check.path)
    if projected_context:
        projected_context.repeats = (
            list(map(project_related, context.repeats)) if check.needs_repeats else ()
        )
        projected_context.original = context.original and project_related(context.original)
    return projected_context


def _describe_missing_answer(check: Check, context: Context) -> str | None:
    """Return why the reply in `context` fails `check` unscored, or None if it can be scored.

    It fails if it is a refusal, truncated or empty, unless the check or the case allows that, and
    always if it was still calling tools at the limit `max_steps`.
    """
    reply = context.reply
    if reply.is_refusal and reply.finish_reason == "stop":
        if check.accepts_refusal(context.case) or context.expects_refusal:
            return None
        return f"the model refused: {context.output:.300}"
    if reply.finish_reason == "steps":
        return "it was still calling tools at the limit, max_steps"
    if reply.finish_reason == "length" and (
        context.is_output_empty or check.needs_complete_reply(context)
    ):
        return f"the reply was truncated {reply.truncation}"
    if not context.is_output_empty or context.case.expects_empty_reply:
        return None
    has_reasoning = reply.reasoning or normalize_text(reply.text)
    return "the reply has reasoning but no answer" if has_reasoning else "the reply is empty"
