"""The pages that list benchmarks, show one with its cases, start runs and edit judge prompts."""

from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Form, Query, Request, Response

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.editing import (
    list_cases_in_file_order,
    open_case_file,
    set_document_values,
)
from ubench_tasks.data.editing.references import RowReference
from ubench_tasks.data.editing.rows import is_editable_format
from ubench_tasks.files.disk import read_json
from ubench_tasks.files.yaml_document import YamlDocument
from ubench_tasks.parsing.normalization import normalize_value
from ubench_tasks.records import Case, as_text
from ubench_tasks.records.serialization import serialize_case_row
from ubench_tasks.reports.document import Cell, Span, Table, truncate_text
from ubench_tasks.reports.urls import build_url
from ubench_tasks.web.case_fields import format_fields
from ubench_tasks.web.catalog import filter_project_benchmarks, get_choice
from ubench_tasks.web.dependencies import CatalogDep, RunLauncherDep
from ubench_tasks.web.forms import EditFormDep, FormField, NormalizedText, edit_benchmark
from ubench_tasks.web.rendering import (
    PAGE_SIZE,
    RowOffset,
    build_pagination,
    redirect_to,
    render_page,
)
from ubench_tasks.web.routes.labelling import get_judged_checks

router = APIRouter(include_in_schema=False)

_PROMPT_OPTION_BY_CHECK_KIND = {"judge": "prompt", "criterion": "text"}
_LITMUS_PROMPT_KEY = "template_llm_prompt"


class _JudgePrompt(NamedTuple):
    """The text of a judge's prompt, and its key path in the benchmark file."""

    key_path: tuple[str | int, ...]
    text: str


class _CaseListItem(NamedTuple):
    """A row of a benchmark's list of cases."""

    case: Case
    is_blocked: bool
    answer_text: str
    reference: RowReference | None
    """None if the case cannot be edited."""


@router.get("/benchmarks")
def show_benchmark_list(catalog: CatalogDep) -> Response:
    """Render the list of the project's benchmarks and the built-in ones."""
    paths_by_name = catalog.list_benchmarks()
    project_benchmarks = filter_project_benchmarks(paths_by_name)
    rows: list[list[Cell]] = [
        [
            Span(name, link=build_url("benchmark", name)),
            Span(str(path), "name") if name in project_benchmarks else Span("(built-in)", "dim"),
        ]
        for name, path in paths_by_name.items()
    ]
    return render_page(
        "benchmarks.html",
        "Benchmarks",
        blocks=[Table(["benchmark", "file"], rows)],
        has_project_benchmarks=bool(project_benchmarks),
    )


@router.get("/benchmark/{benchmark_name}")
def show_benchmark(
    request: Request,
    benchmark_name: str,
    catalog: CatalogDep,
    search_text: Annotated[str, Query(alias="search")] = "",
    row_offset: RowOffset = 0,
) -> Response:
    """Render the page of `benchmark_name`, with its run form, judge prompts and cases.

    It lists one page of cases from `row_offset`, only those with `search_text` if that is given.
    """
    benchmark = catalog.load_benchmark(benchmark_name)
    cases = list_cases_in_file_order(benchmark)
    if query := normalize_value(search_text):
        cases = [case for case in cases if query in as_text(serialize_case_row(case)).casefold()]
    is_editable = not discovery.is_built_in(benchmark)
    has_editable_cases = is_editable and is_editable_format(benchmark.test_file)
    row_index = open_case_file(benchmark).index if has_editable_cases else None
    case_items = []
    for case in cases[row_offset : row_offset + PAGE_SIZE]:
        answer_text = truncate_text(format_fields({"answer": case.answer})["answer"])
        reference = row_index.get_reference(benchmark.case_indices[case.id]) if row_index else None
        case_items.append(_CaseListItem(case, case.is_blocked, answer_text, reference))
    return render_page(
        "benchmark.html",
        benchmark.name,
        benchmark=benchmark,
        is_editable=is_editable,
        has_editable_cases=has_editable_cases,
        models=catalog.list_models(),
        request_templates=catalog.list_request_templates(benchmark),
        judged_checks=get_judged_checks(benchmark),
        judge_prompts=_read_judge_prompts(benchmark),
        case_items=case_items,
        search_text=search_text,
        blocks=[build_pagination(request, row_offset, len(cases))],
    )


@router.post("/benchmark/{benchmark_name}/run")
def start_run(
    benchmark_name: str,
    catalog: CatalogDep,
    launcher: RunLauncherDep,
    model_label: Annotated[NormalizedText, Form(alias="model")],
    run_id: FormField = "",
) -> Response:
    """Start a background run of `benchmark_name`, and redirect to the run's page.

    `model_label` must be one of the models in `catalog`, or `NotFoundError` is raised. A blank
    `run_id` is generated.
    """
    model_keywords = get_choice("model", model_label, catalog.list_models())
    return redirect_to("run", launcher.start_run([benchmark_name], model_keywords, run_id.strip()))


@router.post("/benchmark/{benchmark_name}/judge")
def save_judge_prompt(benchmark_name: str, catalog: CatalogDep, form: EditFormDep) -> Response:
    """Save an edited judge prompt to the file of `benchmark_name`, and redirect to its page.

    `form` has the text as "prompt", and the name of its check as "check". Raise
    `FieldConflictError` if the prompt has changed on disk too.
    """
    with edit_benchmark(catalog, benchmark_name) as (benchmark, transaction):
        judge_prompts = _read_judge_prompts(benchmark)
        key_path, saved_text = get_choice("judged check", form.get("check", ""), judge_prompts)
        if edited_texts := form.get_validated_edits({"prompt": saved_text}):
            set_document_values(
                transaction, benchmark.path, {key_path: edited_texts["prompt"].strip()}
            )
    return redirect_to("benchmark", benchmark_name)


def _read_judge_prompts(benchmark: Benchmark) -> dict[str, _JudgePrompt]:
    """Return the key path and text of each judge prompt in the file of `benchmark`, by check name.

    They are those of its `judge` and `criterion` checks. A JSON template of Google's Litmus has
    one, named "judge", unless it is only a list of rows.
    """
    is_litmus = benchmark.test_file == benchmark.path
    if is_litmus:
        template = read_json(benchmark.path)
        if not isinstance(template, dict):  # The file has only the template's rows.
            return {}
        prompt_text = str(template.get(_LITMUS_PROMPT_KEY) or "")
        return {"judge": _JudgePrompt((_LITMUS_PROMPT_KEY,), prompt_text)}
    prompts_by_check = {}
    definition: Any = YamlDocument(benchmark.path).data
    for check_index, entry in enumerate(definition.get("checks") or []):
        if not isinstance(entry, dict):
            continue
        for check_kind in _PROMPT_OPTION_BY_CHECK_KIND.keys() & entry:
            key_path: tuple[str | int, ...] = ("checks", check_index, check_kind)
            value = entry[check_kind]
            if isinstance(value, dict):
                option_name = _PROMPT_OPTION_BY_CHECK_KIND[check_kind]
                key_path = (*key_path, option_name)
                value = value[option_name]
            prompts_by_check[benchmark.checks[check_index].name] = _JudgePrompt(
                key_path, str(value)
            )
    return prompts_by_check
