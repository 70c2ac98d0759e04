"""Reads the documents of any lm-eval task or Unitxt card as rows for `ubench import`."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from string import ascii_uppercase
from typing import Any

from ubench_tasks.data.tables import LocatedRow
from ubench_tasks.dependencies import require_full_install
from ubench_tasks.errors import UbenchError, describe_exception, format_unknown_choice
from ubench_tasks.records import as_text

_MAX_METADATA_LENGTH = 100
_SINGLE_TEXT_FORMAT = "{instruction}\\N{source}\\N{target_prefix}"


@contextmanager
def _wrap_load_errors(source_name: str) -> Iterator[None]:
    """Convert any exception from loading `source_name` to a `UbenchError`."""
    try:
        yield
    except UbenchError:
        raise
    except Exception as error:
        message = f"cannot load this dataset: {describe_exception(error):.500}"
        raise UbenchError(message, source_name) from None


def _extract_metadata(document: Mapping[str, object]) -> dict[str, object]:
    """Return `{"metadata": values}` with the short scalars of `document`, or {} if it has none.

    They are the strings and numbers of at most 100 characters, for `ubench import --where` to
    filter by.
    """
    short_values = {
        key: value
        for key, value in document.items()
        if isinstance(value, str | int | float) and len(as_text(value)) <= _MAX_METADATA_LENGTH
    }
    return {"metadata": short_values} if short_values else {}


def iter_task_rows(
    task_name: str, split_name: str | None, include_path: str | None
) -> Iterator[LocatedRow]:
    """Yield a case row and its location for each document of the lm-eval task or group `task_name`.

    `split_name` defaults to the task's evaluation split, and `include_path` is a directory of
    further tasks. Each row's `source` is the name of its task.
    """
    require_full_install("lm_eval")
    from lm_eval.tasks import TaskManager

    source_name = f"lm-eval:{task_name}"
    with _wrap_load_errors(source_name):
        # The scan of lm-eval's own tasks takes seconds, so it is skipped if possible.
        task_manager = TaskManager(include_path=include_path, include_defaults=not include_path)
        if include_path and task_name not in task_manager.all_tasks:
            task_manager = TaskManager(include_path=include_path)
        if task_name not in task_manager.all_tasks:
            message = format_unknown_choice("task", task_name, task_manager.all_tasks)
            raise UbenchError(message.partition(";")[0], source_name)  # without the list of tasks
        for subtask_name, task in task_manager.load(task_name)["tasks"].items():
            if split_name and split_name not in task.dataset:
                raise UbenchError(
                    format_unknown_choice("split", split_name, task.dataset), source_name
                )
            task.config.test_split = split_name or task.config.test_split
            for document_number, document in enumerate(task.eval_docs, start=1):
                row = _convert_document(task, document, source_name) | {"source": subtask_name}
                source_location = f"lm-eval:{subtask_name}: document {document_number}"
                yield row | _extract_metadata(document), source_location


def _convert_document(
    task: Any, document: Mapping[str, object], source_name: str
) -> dict[str, object]:
    """Return the "question" and "answers" that lm-eval's `task` renders for `document`, as a dict.

    "answers" is a list of strings. For a single answer among choices that are not letters, it is
    one string instead, and "choices" is added. Raise `UbenchError` at `source_name` if the task
    renders no question.
    """
    prompt = task.doc_to_text(document)
    target = task.doc_to_target(document)
    if not isinstance(prompt, str) or not prompt.strip():
        message = "this task has no question to import, as it scores the likelihood of entire texts"
        raise UbenchError(message, source_name)
    description = as_text(task.resolve_field(document, task.config.description))
    question = (description + prompt).strip()
    answers = target if isinstance(target, list) else [target]
    if task.config.doc_to_choice is not None:
        choices = [as_text(choice).strip() for choice in task.doc_to_choice(document)]
        answers = [choices[answer] if type(answer) is int else answer for answer in answers]
        # Choices that are letters refer to a list that the question already contains.
        are_letters = {choice.strip("().") for choice in choices} <= set(ascii_uppercase)
        if not are_letters and len(answers) == 1:
            return {
                "question": question.removesuffix("Answer:").rstrip(),
                "choices": choices,
                "answers": as_text(answers[0]).strip(),
            }
    return {"question": question, "answers": [as_text(answer).strip() for answer in answers]}


def iter_card_rows(
    card_name: str, split_name: str | None, catalog_directory: str | None
) -> Iterator[LocatedRow]:
    """Yield a case row and its location for each instance of the Unitxt card `card_name`.

    The card's first template renders it. `split_name` defaults to "test", and `catalog_directory`
    is a further catalog to search.
    """
    require_full_install("unitxt")
    from unitxt.api import load_recipe
    from unitxt.formats import SystemFormat
    from unitxt.settings_utils import get_settings

    from ubench_tasks.bridges.unitxt_catalog import register

    if catalog_directory:
        register(catalog_directory)
    qualified_name = card_name if card_name.startswith("cards.") else f"cards.{card_name}"
    split_name = split_name or "test"
    source_name = f"unitxt:{card_name}"
    # Unitxt would otherwise look an unknown name up on the network, without a timeout.
    with _wrap_load_errors(source_name), get_settings().context(use_only_local_catalogs=True):
        text_format = SystemFormat(model_input_format=_SINGLE_TEXT_FORMAT)
        streams = load_recipe(card=qualified_name, template_card_index=0, format=text_format)()
        if split_name not in streams:
            raise UbenchError(format_unknown_choice("split", split_name, streams), source_name)
        for row_number, instance in enumerate(streams[split_name], start=1):
            row = {
                "question": as_text(instance["source"]).strip(),
                "answers": instance["references"],
                **_extract_metadata(json.loads(instance["task_data"])),
            }
            yield row, f"{source_name}: row {row_number}"
