"""Selects cases of the regression benchmarks to train on as well, against forgetting."""

from collections.abc import Sequence
from copy import replace

from ubench_tasks.benchmarks.benchmark import Benchmark, format_example_answer
from ubench_tasks.records import Case, hash_json
from ubench_tasks.targets import Target
from ubench_tasks.targets.generation_client import GenerationClient
from ubench_tasks.tuning.lora.trainer import TrainingCase
from ubench_tasks.tuning.splits import DuplicateIndex, Split, find_leaked_cases, index_test_cases

_REHEARSAL_RATIO = 0.25
"""The number of rehearsed cases per tuned case."""
_MIN_CASES_PER_BENCHMARK = 8
_MAX_REPLAYED_CASES = 16


def select_rehearsal_cases(
    regression_benchmarks: Sequence[Benchmark],
    splits: Sequence[Split],
    base_target: Target,
    seed: int,
) -> list[TrainingCase]:
    """Return cases of `regression_benchmarks` to train on too, so that they are not forgotten.

    They number about a quarter of the training cases of `splits`, selected by `seed`. A benchmark
    without training cases gets the replies of `base_target` to questions of `splits` under its
    prompt, unless that prompt is being tuned. No test or validation case is among them, so those
    still measure what was forgotten.
    """
    if not regression_benchmarks:
        return []
    tuned_cases = [case for split in splits for case in split.training_cases]
    cases_per_benchmark = max(
        round(_REHEARSAL_RATIO * len(tuned_cases) / len(regression_benchmarks)),
        _MIN_CASES_PER_BENCHMARK,
    )
    evaluated_benchmarks = list(regression_benchmarks)
    for split in splits:
        evaluated_benchmarks += [split.benchmark, split.validation]
    held_out_index = index_test_cases(evaluated_benchmarks)
    tuned_prefixes = {
        split.benchmark.build_prompt_prefix(split.benchmark.examples) for split in splits
    }
    rehearsal_cases = []
    for benchmark in regression_benchmarks:
        cases = _list_usable_cases(benchmark, held_out_index)
        # Under a prompt that is being tuned, the base model's replies are what must be unlearnt.
        if not cases and benchmark.build_prompt_prefix(benchmark.examples) not in tuned_prefixes:
            source_cases = _shuffle_cases(tuned_cases, seed)[:_MAX_REPLAYED_CASES]
            cases = _generate_replay_cases(benchmark, source_cases, base_target)
        selected_cases = _shuffle_cases(cases, seed)[:cases_per_benchmark]
        rehearsal_cases += [TrainingCase(benchmark, case) for case in selected_cases]
    return rehearsal_cases


def _shuffle_cases(cases: Sequence[Case], seed: int) -> list[Case]:
    """Return `cases` ordered by a hash of `seed` and their ids."""
    return sorted(cases, key=lambda case: hash_json([seed, case.id]))


def _list_usable_cases(benchmark: Benchmark, held_out_index: DuplicateIndex) -> list[Case]:
    """Return the single-turn training cases of `benchmark` that have an answer to train on.

    A case that overlaps a test or validation case in `held_out_index` is excluded, together with
    its paraphrases.
    """
    cases = [
        case
        for case in benchmark.candidate_examples
        if not case.is_conversation and format_example_answer(case)
    ]
    leaked_cases = find_leaked_cases(benchmark, cases, held_out_index)
    return [case for case in cases if case.cluster not in leaked_cases]


def _generate_replay_cases(
    benchmark: Benchmark, source_cases: Sequence[Case], base_target: Target
) -> list[Case]:
    """Return the questions of `source_cases` with the answers of `base_target` under `benchmark`.

    Only complete text replies are kept. The list is empty if the benchmark's prompt template needs
    more than the question.
    """
    if benchmark.template and benchmark.template.variables != ["question"]:
        return []
    cases = [
        Case(case.id, case.question, source_location=case.source_location) for case in source_cases
    ]
    replies = GenerationClient().generate_replies(
        base_target, [benchmark.build_request(case) for case in cases]
    )
    return [
        replace(case, answer=reply.text)
        for case, reply in zip(cases, replies, strict=True)
        if reply.finish_reason == "stop"
        and reply.text.strip()
        and not (reply.error or reply.tool_calls)
    ]
