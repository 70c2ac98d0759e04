"""The page on which people label replies, so that a judge can be calibrated against them."""

from collections.abc import Container, Sequence
from itertools import batched
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query, Response

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.checks import Context
from ubench_tasks.checks.judged import JudgedCheck
from ubench_tasks.data.editing.rows import RowEdit, apply_row_edits
from ubench_tasks.data.editing.transaction import FileTransaction
from ubench_tasks.data.loader import read_cases
from ubench_tasks.errors import UbenchError
from ubench_tasks.history.reader import open_history
from ubench_tasks.judges.calibration import get_examples_path
from ubench_tasks.records import Attempt, Case, as_text, hash_json
from ubench_tasks.records.serialization import serialize_case_row
from ubench_tasks.redaction import REDACTION_MARKER
from ubench_tasks.stats.intervals import compute_wilson_interval
from ubench_tasks.web.catalog import get_choice
from ubench_tasks.web.dependencies import CatalogDep
from ubench_tasks.web.forms import EDIT_LOCK, NormalizedText
from ubench_tasks.web.rendering import redirect_to, render_page

router = APIRouter(include_in_schema=False)

_CASE_BATCH_SIZE = 200
_REPLY_HASH_LENGTH = 6


def get_judged_checks(benchmark: Benchmark) -> dict[str, JudgedCheck]:
    """Return the checks of `benchmark` that use a judge, by name."""
    return {check.name: check for check in benchmark.checks if isinstance(check, JudgedCheck)}


@router.get("/benchmark/{benchmark_name}/label")
def show_labelling_page(
    benchmark_name: str, check_name: Annotated[str, Query(alias="check")], catalog: CatalogDep
) -> Response:
    """Render the next reply for a person to label as passing the judged check `check_name` or not.

    The page hides the judge's verdict, and shows how often it agrees with the labels so far.
    """
    benchmark = catalog.load_benchmark(benchmark_name)
    label_path = _get_label_path(benchmark, check_name)
    examples = _read_labelled_examples(label_path)
    attempt = _find_next_attempt(benchmark, check_name, {example.id for example in examples})
    return render_page(
        "label.html",
        f"Label replies for {check_name}",
        benchmark=benchmark,
        check_name=check_name,
        check_definition=as_text(get_judged_checks(benchmark)[check_name].build_definition()),
        file_name=label_path.name,
        example_id=_build_example_id(attempt) if attempt else "",
        texts_by_title=_get_displayed_texts(attempt) if attempt else {},
        labelled_count=len(examples),
        last_id=examples[-1].id if examples else "",
        agreement=_compute_agreement(examples),
    )


@router.post("/benchmark/{benchmark_name}/label")
def save_label(
    benchmark_name: str,
    catalog: CatalogDep,
    check_name: Annotated[NormalizedText, Form(alias="check")],
    action: Annotated[Literal["yes", "no", "undo"], Form()],
    example_id: Annotated[NormalizedText, Form(alias="id")] = "",
    last_id: Annotated[NormalizedText, Form(alias="last")] = "",
) -> Response:
    """Append a person's label of the reply `example_id` to the label file of `check_name`.

    `action` is the label, "yes" or "no", or "undo" to remove the last label, `last_id`. Nothing
    changes unless that id is still the current one, so a repeated key press counts once. Redirect
    to the labelling page.
    """
    benchmark = catalog.load_benchmark(benchmark_name)
    label_path = _get_label_path(benchmark, check_name)
    with EDIT_LOCK:
        examples = _read_labelled_examples(label_path)
        row_edits = []
        if action == "undo":
            if examples and examples[-1].id == last_id:
                row_edits.append(RowEdit(len(examples) - 1, None))
        else:
            labelled_ids = {example.id for example in examples}
            attempt = _find_next_attempt(benchmark, check_name, labelled_ids)
            if attempt and _build_example_id(attempt) == example_id:
                new_row = _build_example_row(attempt, check_name, should_pass=action == "yes")
                row_edits.append(RowEdit(None, new_row))
        transaction = FileTransaction()
        transaction.edit_file(label_path, lambda text: apply_row_edits(label_path, text, row_edits))
        transaction.commit(lambda: _read_labelled_examples(label_path))
    return redirect_to("benchmark", benchmark_name, "label", check=check_name)


def _get_label_path(benchmark: Benchmark, check_name: str) -> Path:
    """Return the file that has people's labels for the judged check `check_name` of `benchmark`.

    Raise `UbenchError` if there is no such check, or if `benchmark` is built in.
    """
    label_path = get_examples_path(
        get_choice("judged check", check_name, get_judged_checks(benchmark))
    )
    if not label_path or discovery.is_built_in(benchmark):
        raise UbenchError("a built-in benchmark is read-only")
    return label_path


def _read_labelled_examples(label_path: Path) -> tuple[Case, ...]:
    """Return the labelled replies in `label_path` as cases, or () if it is missing or empty."""
    return read_cases(label_path) if label_path.exists() and label_path.stat().st_size else ()


def _compute_agreement(examples: Sequence[Case]) -> tuple[float, float, float] | None:
    """Return how often the judge agrees with a person's labels in `examples`, as (rate, low, high).

    The label is the field "pass", and the judge's verdict is "judged". The bounds are those of the
    95% Wilson interval. Examples without a verdict are ignored; return None if that leaves none.
    """
    agreements = [
        example.fields.get("pass") == example.fields["judged"]
        for example in examples
        if "judged" in example.fields
    ]
    if not agreements:
        return None
    agreement_rate = sum(agreements) / len(agreements)
    return agreement_rate, *compute_wilson_interval(agreement_rate, len(agreements))


def _find_next_attempt(
    benchmark: Benchmark, check_name: str, labelled_ids: Container[str]
) -> Attempt | None:
    """Return the next attempt to label under `check_name`, from the latest run of `benchmark`.

    Those whose example id is in `labelled_ids` are skipped; return None if none is left. The order
    is a fixed shuffle, which is independent of the judge's verdicts.
    """

    def get_shuffle_key(case_id: str) -> str:
        """Return the pseudorandom sort key of `case_id`."""
        return hash_json([check_name, case_id])

    with open_history() as history:
        metrics = history.list_metrics([benchmark.name], check_name)
        if not metrics:
            return None
        shuffled_ids = sorted((case.id for case in benchmark.cases), key=get_shuffle_key)
        for batch_ids in batched(shuffled_ids, _CASE_BATCH_SIZE, strict=False):
            attempts = history.iter_attempts(metrics[-1].run_id, benchmark.name, set(batch_ids))
            for attempt in sorted(attempts, key=lambda attempt: get_shuffle_key(attempt.case.id)):
                is_labelled = _build_example_id(attempt) in labelled_ids
                if not is_labelled and _can_be_labelled(attempt, check_name):
                    return attempt
    return None


def _can_be_labelled(attempt: Attempt, check_name: str) -> bool:
    """Return whether a person can label the reply of `attempt` under the check `check_name`.

    A judge must have voted on it, it must be a single non-blank turn, and neither it nor its case
    may have a redacted secret.
    """
    score = attempt.scores.get(check_name)
    reply = attempt.reply
    if (
        not (score and score.votes)
        or reply.transcript
        or reply.is_redacted
        or not reply.text.strip()
    ):
        return False
    # The example is a copy of the stored attempt, so its case must have no redaction marker either.
    return REDACTION_MARKER not in as_text(
        _build_example_row(attempt, check_name, should_pass=True)
    )


def _build_example_id(attempt: Attempt) -> str:
    """Return "CASE_ID~REPLY_HASH", the id under which a person's label of `attempt` is stored."""
    return f"{attempt.case.id}~{hash_json(attempt.reply.text)[:_REPLY_HASH_LENGTH]}"


def _get_displayed_texts(attempt: Attempt) -> dict[str, str]:
    """Return the "question", "context", "expected" and "reply" texts of `attempt`, by those keys.

    They are what a judge would read, and are shown to the person who labels the reply.
    """
    context = Context(attempt.case, (), attempt.reply).answer_context
    return {
        "question": context.input,
        "context": "\n\n".join(context.passages),
        "expected": as_text(context.expected),
        "reply": context.output,
    }


def _build_example_row(
    attempt: Attempt, check_name: str, *, should_pass: bool
) -> dict[str, object]:
    """Return the row that stores a person's label `should_pass` of `attempt`, to calibrate a judge.

    It is the case with a new "id", the "reply" and the label as "pass". The judge's verdict under
    `check_name` is added as "judged" if it is a boolean, and any retrieved passages as "context".
    """
    context = Context(attempt.case, (), attempt.reply).answer_context
    row = serialize_case_row(attempt.case)
    row |= {"id": _build_example_id(attempt), "reply": context.output, "pass": should_pass}
    judge_verdict = attempt.scores[check_name].value
    if isinstance(judge_verdict, bool):
        row["judged"] = judge_verdict
    if attempt.reply.context is not None:
        row["context"] = list(context.passages)
    return row
