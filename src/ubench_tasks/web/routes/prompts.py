"""The prompt editor, which compares an edited prompt with the saved one before saving it."""

from collections.abc import Iterator, Mapping, Sequence
from http import HTTPStatus

from fastapi import APIRouter, Response

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.editing import (
    EditablePrompt,
    build_examples,
    build_prompt_changes,
    find_prompt_files,
    open_example_file,
)
from ubench_tasks.config.options import Selection
from ubench_tasks.config.run_config import RunConfig
from ubench_tasks.data.editing.row_files import PlannedRow, RowFile
from ubench_tasks.data.editing.rows import is_editable_format
from ubench_tasks.errors import UbenchError
from ubench_tasks.history.reader import open_history
from ubench_tasks.records import Result, group_attempts_by_case
from ubench_tasks.reports.case_tables import build_reply_cell
from ubench_tasks.reports.document import (
    Block,
    Cell,
    Span,
    Table,
    make_heading,
    make_line,
    make_verdict_span,
    truncate_text,
)
from ubench_tasks.reports.result_changes import (
    NO_CHANGES_MESSAGE,
    find_changed_cases,
    format_metric_changes,
    iter_unmet_gate_lines,
)
from ubench_tasks.reports.result_tables import format_selected_cases, iter_note_lines
from ubench_tasks.reports.side_by_side import build_side_by_side_cells
from ubench_tasks.web.case_fields import format_fields
from ubench_tasks.web.case_filters import find_latest_failures
from ubench_tasks.web.catalog import Catalog, get_choice
from ubench_tasks.web.dependencies import CatalogDep, TrialRunnerDep
from ubench_tasks.web.example_fields import format_examples, plan_examples
from ubench_tasks.web.forms import EditForm, EditFormDep, FormDataDep, edit_benchmark
from ubench_tasks.web.rendering import PAGE_SIZE, redirect_to, render_page
from ubench_tasks.web.workers.trials import Trial

router = APIRouter(include_in_schema=False)

_MAX_SELECTABLE_CASES = 200
_MAX_CHANGED_CASES = 200


@router.get("/benchmark/{benchmark_name}/prompt")
def show_prompt_editor(benchmark_name: str, catalog: CatalogDep) -> Response:
    """Render the editor of the system prompt, template and examples of `benchmark_name`."""
    benchmark = catalog.load_benchmark(benchmark_name)
    examples = format_examples(_open_examples(benchmark))
    is_editable = not discovery.is_built_in(benchmark)
    return render_page(
        "prompt.html",
        f"The prompt of {benchmark.name}",
        benchmark=benchmark,
        is_editable=is_editable,
        prompt_texts=_get_prompt_texts(benchmark),
        examples=examples,
        blank_texts=format_fields({}),
        prompt_files=find_prompt_files(benchmark.path) if is_editable else {},
        models=catalog.list_models(),
        tags=sorted({tag for case in benchmark.cases for tag in case.tags}),
        selectable_cases=benchmark.cases[:_MAX_SELECTABLE_CASES],
    )


@router.post("/benchmark/{benchmark_name}/prompt")
def save_prompt(benchmark_name: str, catalog: CatalogDep, form: EditFormDep) -> Response:
    """Save the system prompt, template and examples in `form`, and redirect to the editor.

    They go to the files of `benchmark_name`. Nothing is saved, and `UbenchError` is raised, if the
    prompt is invalid or an edited part has changed on disk too.
    """
    with edit_benchmark(catalog, benchmark_name) as (benchmark, transaction):
        edited_texts = form.get_validated_edits(_get_prompt_texts(benchmark))
        prompt, example_plan = _build_prompt(benchmark, form, edited_texts)
        prompt.apply_to(benchmark)  # Raises if the prompt is invalid.
        transaction |= build_prompt_changes(benchmark, prompt, example_plan)
    return redirect_to("benchmark", benchmark_name, "prompt")


@router.post("/benchmark/{benchmark_name}/prompt/try")
def try_prompt(
    benchmark_name: str,
    catalog: CatalogDep,
    trial_runner: TrialRunnerDep,
    form: EditFormDep,
    form_data: FormDataDep,
) -> Response:
    """Run `benchmark_name` with its saved prompt and with that in `form`, and render the changes.

    The form also selects the model and the cases. Nothing is saved or recorded.
    """
    benchmark = catalog.load_benchmark(benchmark_name)
    checked_ids = [value for value in form_data.getlist("case") if isinstance(value, str)]
    selection = _build_selection(benchmark, form.get("which", ""), checked_ids)
    trial = _build_trial(catalog, benchmark, form)
    saved_result, edited_result = trial_runner.compare_prompts(trial, selection)
    trial_blocks = list(_iter_trial_blocks(saved_result, edited_result))
    return render_page("trial.html", "Trial", trial_blocks=trial_blocks, new_question=None)


@router.post("/benchmark/{benchmark_name}/prompt/ask")
def try_question(
    benchmark_name: str, catalog: CatalogDep, trial_runner: TrialRunnerDep, form: EditFormDep
) -> Response:
    """Send the question in `form` to the model selected there, and render the reply or error.

    The prompt is that of `benchmark_name` with the form's unsaved edits. If the benchmark is
    editable, the page offers to add the question as a case. Raise `UbenchError` for a blank
    question.
    """
    benchmark = catalog.load_benchmark(benchmark_name)
    question = form.get("question", "").strip()
    if not question:
        raise UbenchError("type a question to ask")
    reply = trial_runner.generate_reply(_build_trial(catalog, benchmark, form), question)
    reply_cell = [Span(reply.error, "warn")] if reply.error else build_reply_cell(reply)
    can_add_case = not discovery.is_built_in(benchmark) and is_editable_format(benchmark.test_file)
    return render_page(
        "trial.html",
        "Reply",
        trial_blocks=[Table(["question", "reply"], [[question, reply_cell]], prose=True)],
        benchmark=benchmark,
        new_question=question if can_add_case else None,
    )


@router.get("/trial")
def get_trial_progress(trial_runner: TrialRunnerDep) -> dict[str, object]:
    """Return the completed and total model calls of the current test of an unsaved prompt.

    The page's progress bar polls this. The status is always "running".
    """
    completed_count, total_count = trial_runner.progress
    return {"status": "running", "done": completed_count, "total": total_count}


@router.post("/trial/stop", status_code=HTTPStatus.NO_CONTENT)
def stop_trial(trial_runner: TrialRunnerDep) -> None:
    """Kill the worker that tests unsaved prompts, which aborts its run and unloads its model."""
    trial_runner.kill_worker()


def _get_prompt_texts(benchmark: Benchmark) -> dict[str, str]:
    """Return the "system" prompt and the user message "template" of `benchmark`, by those keys."""
    prompt = EditablePrompt.from_benchmark(benchmark)
    return {"system": prompt.system, "template": prompt.template}


def _open_examples(benchmark: Benchmark) -> RowFile:
    """Return the rows of the few-shot examples of `benchmark`, for editing.

    Raise `UbenchError` for a template of Google's Litmus, whose prompt is part of its request.
    """
    if benchmark.test_file == benchmark.path:
        raise UbenchError("a Litmus template has its prompt in its request")
    return open_example_file(benchmark)


def _build_prompt(
    benchmark: Benchmark, form: EditForm, edited_texts: Mapping[str, str]
) -> tuple[EditablePrompt, list[PlannedRow]]:
    """Return the prompt of `benchmark` with the edits of `form`, and its example rows to write.

    `edited_texts` replaces the system prompt or the template. Blocked (disabled) examples are among
    the rows, but not in the prompt.
    """
    example_file = _open_examples(benchmark)
    example_plan = plan_examples(example_file, form)
    examples = build_examples(example_file, example_plan)
    texts = _get_prompt_texts(benchmark)
    texts |= {name: text.strip() for name, text in edited_texts.items()}
    active_examples = tuple(example for example in examples if not example.is_blocked)
    return EditablePrompt(texts["system"], texts["template"], active_examples), example_plan


def _build_trial(catalog: Catalog, benchmark: Benchmark, form: EditForm) -> Trial:
    """Return the unsaved prompt and the selected model in `form`, for a test run of `benchmark`.

    Raise `NotFoundError` if `catalog` does not offer that model.
    """
    model_keywords = get_choice("model", form.get("model", ""), catalog.list_models())
    prompt, _ = _build_prompt(benchmark, form, form.get_edited_fields(_get_prompt_texts(benchmark)))
    config = RunConfig.from_keywords(catalog.judge_keywords | model_keywords)
    return Trial(benchmark.path, config, prompt)


def _build_selection(benchmark: Benchmark, subset: str, checked_ids: Sequence[str]) -> Selection:
    """Return the options that select the cases `checked_ids`, or without any, those of `subset`.

    `subset` is "tag NAME", or "failing" for the failures in the latest run of `benchmark`, which
    raises `UbenchError` if there are none. Any other value selects all cases.
    """
    if checked_ids:
        return {"case": checked_ids}
    if subset == "failing":
        with open_history() as history:
            failing_ids = (
                find_latest_failures(history, benchmark.name) & benchmark.case_indices.keys()
            )
        if not failing_ids:
            raise UbenchError("no case of this benchmark failed in its last recorded run")
        return {"case": sorted(failing_ids)}
    if subset.startswith("tag "):
        return {"tag": subset.removeprefix("tag ")}
    return {}


def _iter_trial_blocks(saved_result: Result, edited_result: Result) -> Iterator[Block]:
    """Yield a report on how `edited_result` differs from `saved_result`, the saved prompt's.

    It has the metrics and unmet gates, a table of cases for each kind of change, and a table of
    unchanged cases with the failing ones first.
    """
    metric_changes = format_metric_changes(saved_result, edited_result)
    summary = Span(f" {metric_changes}, on {format_selected_cases(edited_result)}")
    yield make_heading("Trial", Span(" "), make_verdict_span(edited_result.verdict), summary)
    yield from iter_unmet_gate_lines(edited_result)
    yield from iter_note_lines(edited_result)
    saved_attempts = group_attempts_by_case(saved_result.attempts)
    edited_attempts = group_attempts_by_case(edited_result.attempts)
    ids_by_change = {
        change_kind: [attempt.case.id for attempt in attempts]
        for change_kind, attempts in find_changed_cases(saved_result, edited_result).items()
    }
    if not ids_by_change:
        yield make_line(NO_CHANGES_MESSAGE, "dim")
    changed_ids = set().union(*ids_by_change.values())
    ids_by_change["unchanged"] = sorted(
        (case_id for case_id in edited_attempts if case_id not in changed_ids),
        key=lambda case_id: not any(attempt.failed_checks for attempt in edited_attempts[case_id]),
    )
    for change_kind, case_ids in ids_by_change.items():
        max_rows = PAGE_SIZE if change_kind == "unchanged" else _MAX_CHANGED_CASES
        rows: list[list[Cell]] = []
        for case_id in case_ids[:max_rows]:
            question = truncate_text(edited_attempts[case_id][0].case.question)
            attempts_by_run = [saved_attempts.get(case_id, []), edited_attempts[case_id]]
            question_cell = [Span(case_id, "dim"), Span(f"\n{question}")]
            rows.append([question_cell, *build_side_by_side_cells(attempts_by_run)])
        if rows:
            first_header = f"{change_kind} ({len(rows):,} of {len(case_ids):,})"
            headers = [first_header, "expected", "saved prompt", "edited prompt"]
            yield Table(headers, rows, prose=True)
