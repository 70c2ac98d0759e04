"""Resumes, restarts or rescores a recorded run."""

import time
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import chdir
from copy import replace
from pathlib import Path
from typing import Any, Literal

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.scoring import score_replies
from ubench_tasks.config import options
from ubench_tasks.config.run_config import RunConfig
from ubench_tasks.errors import UbenchError
from ubench_tasks.files import project
from ubench_tasks.history.reader import load_run, open_history
from ubench_tasks.judges.client import JudgeClient
from ubench_tasks.records import Attempt, Case, Reply
from ubench_tasks.records.case import get_case_field
from ubench_tasks.records.redaction import hash_unredacted_field
from ubench_tasks.records.result import Result, ResultSetup, Run, RunArguments
from ubench_tasks.runner.aggregation import build_result
from ubench_tasks.runner.provenance import build_provenance
from ubench_tasks.runner.recording import build_finished_run, generate_run_id, save_run
from ubench_tasks.runner.resampling import apply_recorded_statuses
from ubench_tasks.runner.run import run_benchmarks
from ubench_tasks.runner.selection import find_missed_labels, select_benchmarks
from ubench_tasks.targets.generation_client import GenerationClient
from ubench_tasks.targets.pool import TargetPool

_NO_RECORDED_REPLY = Reply(error="the recorded run has no reply to this case")
_REQUEST_FIELD_KEYS = ("question", "turns", "mission", "brings")
"""The serialized names of the case fields that determine a request."""
_TEMPLATE_FIELD_KEYS = ("fields", "category", "source", "filter")
"""The further fields that a prompt template or a request template can use."""


def _resolve_reference(stored_reference: str) -> str:
    """Return `stored_reference`, a benchmark's name or project-relative path, in loadable form.

    One with a file suffix becomes an absolute path, whether or not that exists. Any other is the
    name of a built-in benchmark, and is returned unchanged.
    """
    if Path(stored_reference).suffix:
        return str(project.find_root() / stored_reference)
    return stored_reference


def restore_keywords(
    run: Run, overrides: Mapping[str, object], included_keywords: Container[str] | None = None
) -> dict[str, Any]:
    """Return the keyword arguments that were stored with `run`, updated with `overrides`.

    An override of None is ignored, and a different model or judge discards its stored options. If
    `included_keywords` is set, only those are returned. `system_file` becomes a `system` path.
    Raise `UbenchError` for a keyword that could not be stored and is not overridden.
    """
    arguments = run.provenance.arguments
    stored_keywords: dict[str, Any] = {}
    if arguments:
        stored_keywords = {**arguments.keywords, **dict.fromkeys(arguments.unserializable)}
    overrides = {keyword: value for keyword, value in overrides.items() if value is not None}
    for role, role_options in (("model", options.TARGET_OPTIONS), ("judge", options.JUDGE_OPTIONS)):
        if role in overrides and overrides[role] != stored_keywords.get(role):
            for option_name in role_options:
                stored_keywords.pop(option_name, None)
    keywords: dict[str, Any] = {
        keyword: value
        for keyword, value in (stored_keywords | overrides).items()
        if included_keywords is None or keyword in included_keywords
    }
    missing_keywords = [keyword for keyword, value in keywords.items() if value is None]
    if missing_keywords:
        keyword = min(missing_keywords)
        flag_name = options.format_flag(keyword)
        raise UbenchError(f"the {keyword} of {run.id} could not be stored; pass {flag_name}")
    if "system_file" in keywords:
        keywords["system"] = Path(keywords.pop("system_file"))
    return keywords


def get_repeatable_arguments(run: Run) -> RunArguments:
    """Return the arguments that started `run`, in order to resume or restart it.

    Raise `UbenchError` if it was rescored or imported, and so generated no replies itself.
    """
    if run.provenance.rescored_from or not run.provenance.arguments:
        message = f"the replies of {run.id} were generated elsewhere, so it cannot be repeated"
        raise UbenchError(message)
    return run.provenance.arguments


def rerun_benchmarks(
    run_reference: str, mode: Literal["resume", "restart"], overrides: RunConfig
) -> Run:
    """Resume or restart the run `run_reference`, with its stored arguments and the current files.

    The run keeps its id: "resume" reuses its saved replies, and "restart" discards them.
    `overrides` supplies the progress callback, and any model or judge options that are to differ.
    It runs in the original working directory unless the model is overridden. A rescored or imported
    run raises `UbenchError`.
    """
    run = load_run(run_reference)
    arguments = get_repeatable_arguments(run)
    keywords = restore_keywords(run, overrides.get_model_keywords())
    keywords |= {"run_id": run.id, "if_exists": mode, "progress": overrides.progress}
    original_directory = project.find_root() / arguments.directory
    if isinstance(keywords.get("system"), Path):
        keywords["system"] = original_directory / keywords["system"]
    benchmarks = list(map(_resolve_reference, arguments.benchmarks))
    # A path in a model's name is relative to the directory in which that name was typed.
    uses_original_directory = original_directory.is_dir() and not overrides.model
    with chdir(original_directory if uses_original_directory else Path()):
        return run_benchmarks(benchmarks, RunConfig.from_keywords(keywords))


def rescore_run(run_reference: str, config: RunConfig | None = None) -> Run:
    """Apply the current checks, answers and gates to the replies of the run `run_reference`.

    The result is recorded as a new run. `config` supplies its `run_id`, the progress callback, and
    any judge options that are to differ.
    """
    config = config or RunConfig()
    start_time = time.time()
    client = GenerationClient(progress=config.progress)
    with open_history() as history:
        recorded_run = history.get_finished_run(run_reference)
    included_keywords = [*options.JUDGE_OPTIONS, "phase", "limit"]
    keywords = restore_keywords(recorded_run, config.get_model_keywords(), included_keywords)
    phase = keywords.pop("phase", None)
    limit = keywords.pop("limit", None)
    pool = TargetPool(RunConfig.from_keywords(keywords))
    setups = [result.setup for result in recorded_run.results if result.setup]
    references = [_resolve_reference(setup.benchmark_file) for setup in setups]
    benchmarks = discovery.find_benchmarks(references, pool.has_judge(project.find_root()))
    was_limited = bool(limit or recorded_run.provenance.imported_from)
    results = []
    for benchmark, setup, old_result in zip(benchmarks, setups, recorded_run.results, strict=True):
        [selected] = select_benchmarks([benchmark], {"phase": phase})
        benchmark = apply_recorded_statuses(selected.benchmark, old_result)
        judges = JudgeClient(pool, discovery.get_project_root(benchmark), client)
        was_partial = old_result.case_count < old_result.total_case_count
        results.append(
            rescore_attempts(
                benchmark, setup, old_result.attempts, was_partial, judges, was_limited
            )
        )
    provenance = build_provenance(benchmarks, pool, {"phase": phase, "limit": limit})
    run = build_finished_run(
        config.run_id or generate_run_id(),
        results,
        started=start_time,
        seconds=time.time() - start_time,
        usage=client.usage,
        provenance=replace(provenance, rescored_from=recorded_run.id),
    )
    save_run(run)
    return run


def rescore_attempts(
    benchmark: Benchmark,
    setup: ResultSetup,
    recorded_attempts: Iterable[Attempt],
    was_partial: bool,
    judges: JudgeClient,
    was_limited: bool = True,
) -> Result:
    """Score the replies in `recorded_attempts` with the current checks and gates of `benchmark`.

    A new or reworded case has no reply and counts as an error, but if the recorded run
    `was_partial`, a case that is not in it is skipped. If it `was_limited` by `--limit`, skipping
    all cases of a label keeps the gates from passing. The result keeps `setup`. Raise `UbenchError`
    if no case has a reply.
    """
    attempts_by_case = defaultdict(list)
    # Reversed, so that `pop` returns the repeats of a case in their recorded order.
    for attempt in reversed(list(recorded_attempts)):
        attempts_by_case[hash_unredacted_field(attempt.case, "id")].append(attempt)
    selected_cases = [
        case
        for case in benchmark.cases
        if not was_partial or hash_unredacted_field(case, "id") in attempts_by_case
    ]
    cases = [case for case, _ in benchmark.build_requests(selected_cases)]
    compared_keys = list(_REQUEST_FIELD_KEYS)
    if setup.sent_case_fields or benchmark.template:
        compared_keys += _TEMPLATE_FIELD_KEYS
    replies = [
        _pop_recorded_reply(
            case, attempts_by_case[hash_unredacted_field(case, "id")], compared_keys
        )
        for case in cases
    ]
    if all(reply is _NO_RECORDED_REPLY for reply in replies):
        raise UbenchError("none of these cases has a recorded reply", benchmark.path)
    judges.validate_judges(benchmark.checks)
    skipped_labels = (
        find_missed_labels(benchmark, benchmark.cases, selected_cases) if was_limited else []
    )
    result = build_result(
        benchmark,
        score_replies(benchmark, cases, replies, judges),
        setup.model.name,
        judges.evaluate_juries(benchmark.checks),
        is_partial=len(selected_cases) < len(benchmark.cases) or _NO_RECORDED_REPLY in replies,
        missed_labels=skipped_labels,
    )
    return replace(result, setup=setup)


def _is_field_unchanged(recorded_case: Case, case: Case, field_key: str) -> bool:
    """Return whether the field `field_key` has the same value in `case` and `recorded_case`.

    If a secret was redacted from the recorded value, the hash of its original is compared.
    """
    if field_key in recorded_case.original_hashes:
        return recorded_case.original_hashes[field_key] == hash_unredacted_field(case, field_key)
    return get_case_field(recorded_case, field_key) == get_case_field(case, field_key)


def _pop_recorded_reply(
    case: Case, recorded_attempts: list[Attempt], compared_keys: Sequence[str]
) -> Reply:
    """Pop the last of `recorded_attempts`, and return its reply to `case`, marked as cached.

    Return an error reply if there is none, if a field of the case in `compared_keys` has changed,
    or if a secret was redacted from the reply.
    """
    if not recorded_attempts:
        return _NO_RECORDED_REPLY
    attempt = recorded_attempts.pop()
    if not all(_is_field_unchanged(attempt.case, case, key) for key in compared_keys):
        return _NO_RECORDED_REPLY
    if attempt.reply.is_redacted:
        return Reply(error="a secret was redacted from this reply")
    return replace(attempt.reply, is_cached=True)
