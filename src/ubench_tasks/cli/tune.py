"""The commands `ubench tune` and `ubench optimize`."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from copy import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ubench_tasks.cli.arguments import (
    EXIT_CODES,
    Subparsers,
    add_command,
    add_options,
    build_run_config,
    show_progress,
)
from ubench_tasks.cli.output import print_json
from ubench_tasks.config import options
from ubench_tasks.config.options import Option, build_number_parser

if TYPE_CHECKING:
    from ubench_tasks.targets import Target
    from ubench_tasks.tuning.strategy import Candidate, TuningStrategy

_LOCAL_MODEL_OPTIONS = {"model": Option("a hub id (ORG/NAME) or a directory")} | {
    option_name: option
    for option_name, option in options.TARGET_OPTIONS.items()
    if option.group in ("weights", "reasoning")
}
_TRAINING_OPTIONS = {
    "rounds": Option("maximum number of rounds (10)", "N", build_number_parser(1), default=10),
    "seed": Option("seed of the split and the training order (0)", "N", int, default=0),
    "rank": Option("rank of the adapter (16)", "N", build_number_parser(1), default=16),
    "learning_rate": Option(
        "peak learning rate (0.002; lower for few cases)", "RATE", build_number_parser(0, float)
    ),
    "batch_size": Option("cases per step (8)", "N", build_number_parser(1), default=8),
}
_SYNTHESIS_TEACHER_OPTIONS = {
    "teacher": Option("model that writes more cases like those that fail", "MODEL"),
    "teacher_cases": Option(
        "cases per benchmark and round (24)", "N", build_number_parser(1), default=24
    ),
}
_REWRITING_TEACHER_OPTIONS = {
    "teacher": Option("model that rewrites the instruction (the optimized model)", "MODEL")
}
_TEACHER_SERVER_OPTIONS = options.build_role_options("teacher")


def register_commands(commands: Subparsers) -> None:
    """Add `tune` and `optimize` to `commands`."""
    _register_tune_command(commands)
    _register_optimize_command(commands)


def _register_tune_command(commands: Subparsers) -> None:
    """Add the subcommand `tune`, which trains a LoRA adapter, and its options to `commands`."""
    parser = add_command(commands, "tune", run_tune_command)
    parser.add_argument(
        "benchmarks", nargs="+", metavar="NAME_OR_FILE", help="benchmarks with training cases"
    )
    parser.add_argument(
        "--others",
        nargs="*",
        metavar="NAME",
        help="benchmarks to check for regressions (the project's)",
    )
    parser.add_argument("--no-curve", action="store_true", help="skip the learning curve")
    _add_job_options(parser, default_directory=".ubench/tuned", default_minutes=20)
    add_options(parser, "the model", _LOCAL_MODEL_OPTIONS)
    add_options(parser, "the training", _TRAINING_OPTIONS)
    add_options(parser, "the teacher", _SYNTHESIS_TEACHER_OPTIONS | _TEACHER_SERVER_OPTIONS)
    add_options(parser, "the judge", options.JUDGE_OPTIONS)


def _register_optimize_command(commands: Subparsers) -> None:
    """Add the subcommand `optimize`, which searches for a better prompt, to `commands`."""
    parser = add_command(commands, "optimize", run_optimize_command)
    parser.add_argument("benchmark", metavar="NAME_OR_FILE", help="a benchmark with training cases")
    parser.add_argument(
        "--accept", action="store_true", help="save the best prompt in the benchmark's files"
    )
    parser.add_argument(
        "--calls",
        type=build_number_parser(0),
        default=2000,
        metavar="N",
        help="maximum number of model calls in the search (2000)",
    )
    parser.add_argument(
        "--examples",
        type=build_number_parser(0),
        default=32,
        metavar="N",
        help="maximum number of few-shot examples (32)",
    )
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="seed of the split and the search (0)"
    )
    _add_job_options(parser, default_directory=".ubench/optimized", default_minutes=10)
    add_options(parser, "the model", options.TARGET_OPTIONS)
    add_options(parser, "the teacher", _REWRITING_TEACHER_OPTIONS | _TEACHER_SERVER_OPTIONS)
    add_options(parser, "the judge", options.JUDGE_OPTIONS)


def _add_job_options(
    parser: ArgumentParser, *, default_directory: str, default_minutes: int
) -> None:
    """Add `--out`, `--overwrite`, `--minutes` (the time budget) and `--json` to `parser`.

    `default_minutes` is the default budget. `default_directory` appears only in the help of
    `--out`.
    """
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIRECTORY",
        help=f"output directory (a new one in {default_directory})",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="discard the saved state instead of resuming"
    )
    parser.add_argument(
        "--minutes",
        type=build_number_parser(0, float),
        default=default_minutes,
        help=f"time budget, including the test runs ({default_minutes})",
    )
    parser.add_argument("--json", action="store_true", help="print only the results, as JSON")


def run_tune_command(arguments: Namespace) -> int:
    """Train a LoRA adapter on the training cases and evaluate it on the test cases; resumable."""
    from ubench_tasks.tuning.lora import require_training_libraries

    require_training_libraries()
    from ubench_tasks.tuning.lora.strategy import LoraStrategy

    strategy = LoraStrategy(
        rank=arguments.rank,
        learning_rate=arguments.learning_rate,
        batch_size=arguments.batch_size,
        max_rounds=arguments.rounds,
        measures_learning_curve=not arguments.no_curve,
        teacher_case_count=arguments.teacher_cases,
        regression_benchmark_names=arguments.others,
    )
    return _run_strategy(strategy, arguments, arguments.benchmarks, _LOCAL_MODEL_OPTIONS)


def run_optimize_command(arguments: Namespace) -> int:
    """Search for better few-shot examples and instructions, and evaluate them on the test cases."""
    from ubench_tasks.tuning.prompts import require_gepa
    from ubench_tasks.tuning.prompts.strategy import PromptStrategy

    if arguments.teacher:
        require_gepa()
    strategy = PromptStrategy(
        max_calls=arguments.calls, max_examples=arguments.examples, saves_change=arguments.accept
    )
    return _run_strategy(strategy, arguments, [arguments.benchmark], options.TARGET_OPTIONS)


def _run_strategy[CandidateType: Candidate](
    strategy: TuningStrategy[CandidateType],
    arguments: Namespace,
    benchmark_names: Sequence[str],
    model_options: options.OptionTable,
) -> int:
    """Tune a model or prompt on `benchmark_names` with `strategy`, and print the report.

    `arguments` has the job's options, among which `model_options` configure the model. Return the
    exit code: 1 if the verdict is "fail", 3 if "inconclusive", and otherwise 0.
    """
    from ubench_tasks.reports import terminal
    from ubench_tasks.tuning.driver import run_tuning_job
    from ubench_tasks.tuning.report import iter_outcome_parts, serialize_outcome
    from ubench_tasks.tuning.strategy import TuningJob

    with show_progress() as on_progress:
        run_config = build_run_config(arguments, model_options, options.JUDGE_OPTIONS)
        job = TuningJob(
            benchmarks=benchmark_names,
            run_config=replace(run_config, progress=on_progress),
            teacher=_open_teacher(arguments),
            seed=arguments.seed,
            budget_minutes=arguments.minutes,
            output_directory=arguments.out,
            overwrite=arguments.overwrite,
            on_message=_print_progress_message,
        )
        outcome = run_tuning_job(job, strategy)
    if arguments.json:
        print_json(serialize_outcome(outcome))
    else:
        terminal.print_blocks(iter_outcome_parts(outcome))
    return EXIT_CODES[outcome.strategy_report.verdict]


def _open_teacher(arguments: Namespace) -> Target | None:
    """Open the model that writes training cases or rewrites prompts; None without `--teacher`.

    The `--teacher-*` options in `arguments` configure it.
    """
    from ubench_tasks.targets import open_target

    if not arguments.teacher:
        return None
    target_options = {
        option_name.removeprefix("teacher_"): getattr(arguments, option_name)
        for option_name in _TEACHER_SERVER_OPTIONS
    }
    return open_target(arguments.teacher, **target_options)


def _print_progress_message(message: str) -> None:
    """Print `message` to standard error at once."""
    print(message, file=sys.stderr, flush=True)
