"""Reads what transformers' pipelines return."""

from typing import Any

from ubench_tasks.records import Reply, as_text
from ubench_tasks.responses.base import Adapter, ResponseContext, ResponseError, get_first
from ubench_tasks.responses.finish_reasons import read_finish_reason
from ubench_tasks.responses.messages import build_reply, read_last_turn

_TEXT_KEYS = ("generated_text", "summary_text", "translation_text")
_ZERO_SHOT_KEYS = {"sequence", "labels", "scores"}
_ECHO_NOTE = "the pipeline's echo of the question was removed; pass return_full_text=False"


def _get_sequences(pipeline_output: Any) -> list[Any]:
    """Return the results in a transformers `pipeline_output` as a flat list.

    A list that contains just one list is unwrapped, and a value that is no list is wrapped.
    """
    if (
        isinstance(pipeline_output, list)
        and len(pipeline_output) == 1
        and isinstance(pipeline_output[0], list)
    ):
        return pipeline_output[0]
    return pipeline_output if isinstance(pipeline_output, list) else [pipeline_output]


def _is_generation(pipeline_output: Any) -> bool:
    """Return whether `pipeline_output` comes from a transformers pipeline that generates text.

    Its first result must have `generated_text`, `summary_text` or `translation_text`.
    """
    sequences = _get_sequences(pipeline_output)
    return bool(sequences) and get_first(sequences[0], *_TEXT_KEYS) is not None


def _read_generation(pipeline_output: Any, context: ResponseContext) -> Reply:
    """Return the reply in the output of a transformers text generation pipeline.

    Chat output gives its last turn. A leading echo of `context.question` is removed, with a note.
    Raise `ResponseError` for several sequences, or if `generated_text` has the question other than
    at its start.
    """
    sequences = _get_sequences(pipeline_output)
    if len(sequences) > 1:
        raise ResponseError(f"the pipeline returned {len(sequences)} sequences; return one")
    [sequence] = sequences
    generated_value = get_first(sequence, *_TEXT_KEYS)
    if isinstance(generated_value, list):
        return build_reply(read_last_turn(generated_value), context, reports_tool_calls=False)
    generated_text = as_text(generated_value)
    question = context.question.strip()
    finish = read_finish_reason(get_first(sequence.get("details"), "finish_reason"))
    if not question or "generated_text" not in sequence or question not in generated_text:
        return Reply(generated_text, finish)
    if not generated_text.lstrip().startswith(question):
        raise ResponseError(
            "the pipeline's generated_text has the question, so it may echo the prompt; "
            "pass return_full_text=False and return that text"
        )
    return Reply(generated_text.lstrip().removeprefix(question), finish, notes=(_ECHO_NOTE,))


def _is_zero_shot_result(pipeline_output: Any) -> bool:
    """Return whether `pipeline_output` comes from a zero-shot classification pipeline."""
    return isinstance(pipeline_output, dict) and pipeline_output.keys() == _ZERO_SHOT_KEYS


def _read_zero_shot_result(pipeline_output: dict[str, Any], _: ResponseContext) -> Reply:
    """Return a structured reply with the top `label` and `score` of a zero-shot classification."""
    prediction = {"label": pipeline_output["labels"][0], "score": pipeline_output["scores"][0]}
    return Reply(as_text(prediction), is_structured=True)


PIPELINE_ADAPTERS = (
    Adapter(_is_generation, _read_generation),
    Adapter(_is_zero_shot_result, _read_zero_shot_result),
)
