"""`ubench calibrate` and `ubench draft`."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ubench_tasks.cli.arguments import (
    Subparsers,
    add_command,
    add_options,
    build_run_config,
    show_progress,
)
from ubench_tasks.cli.output import print_json
from ubench_tasks.config import options
from ubench_tasks.errors import UbenchError

if TYPE_CHECKING:
    from ubench_tasks.judges.calibration import CalibrationReport


def register_commands(commands: Subparsers) -> None:
    """Add the subcommands `calibrate` and `draft` to `commands`."""
    calibrate_parser = add_command(commands, "calibrate", run_calibrate_command)
    calibrate_parser.add_argument(
        "benchmark", nargs="?", help="the benchmark with the judged check; by default, `meaning`"
    )
    calibrate_parser.add_argument(
        "--check", metavar="NAME", help="the judged check, if the benchmark has several"
    )
    calibrate_parser.add_argument(
        "--pairs",
        type=Path,
        metavar="FILE",
        help="labelled examples; by default those from the web interface, or the built-in ones",
    )
    calibrate_parser.add_argument(
        "--json", action="store_true", help="print the results as JSON and nothing else"
    )
    calibrate_parser.add_argument(
        "--no-cache", **options.EXECUTION_OPTIONS["no_cache"].build_argparse_keywords()
    )
    add_options(calibrate_parser, "the judge", options.JUDGE_OPTIONS)

    draft_parser = add_command(commands, "draft", run_draft_command)
    draft_parser.add_argument("name", help="the name of the check and of its function")
    draft_parser.add_argument("description", help="the requirement on a reply, in natural language")
    add_options(draft_parser, "the model that drafts", options.TARGET_OPTIONS)


def run_calibrate_command(arguments: Namespace) -> int:
    """Calibrate a judge on labelled examples, and save the result for later runs."""
    from ubench_tasks.benchmarks import discovery
    from ubench_tasks.files import project
    from ubench_tasks.judges import calibration
    from ubench_tasks.judges.client import JudgeClient
    from ubench_tasks.targets.generation_client import GenerationClient
    from ubench_tasks.targets.pool import TargetPool

    benchmark = discovery.load(arguments.benchmark) if arguments.benchmark else None
    check = calibration.select_judged_check(benchmark, arguments.check)
    examples_path = arguments.pairs or calibration.find_default_examples(check)
    target_pool = TargetPool(build_run_config(arguments, options.JUDGE_OPTIONS))
    project_root = discovery.get_project_root(benchmark) if benchmark else project.find_root()
    system_prompt = benchmark.system if benchmark else ""
    with show_progress() as on_progress:
        generation_client = GenerationClient(not arguments.no_cache, on_progress)
        judge_client = JudgeClient(target_pool, project_root, generation_client)
        report = calibration.calibrate_check(check, examples_path, judge_client, system_prompt)
    if arguments.json:
        print_json(report.to_json())
    else:
        _print_calibration_report(report, check.benchmark_path)
    return 0 if report.record.counts.is_better_than_random else 1


def _print_calibration_report(report: CalibrationReport, benchmark_path: Path | None) -> None:
    """Print a judge's metrics on labelled examples from `report`, and the file that was saved.

    Rates have Wilson intervals. Notes say whether a calibrator is used, and if the judge is no
    better than random. Advise committing the file if it is beside `benchmark_path`.
    """
    from ubench_tasks.stats.intervals import compute_wilson_interval

    formatted_values = {name: str(value) for name, value in report.summarize_metrics().items()}
    for metric_name, rate in report.rates.items():
        lower_bound, upper_bound = compute_wilson_interval(rate.value, rate.example_count)
        formatted_values[metric_name] = f"{rate.value:.1%} ({lower_bound:.1%} to {upper_bound:.1%})"
    flip_rate = report.swap_flip_rate
    formatted_values["swap_flip_rate"] = "-" if flip_rate is None else f"{flip_rate:.1%}"
    for metric_name, formatted_value in formatted_values.items():
        print(f"{metric_name.replace('_', ' '):20} {formatted_value}")
    if report.record.calibrator:
        print("The metrics are cross-validated.")
    else:
        print("No calibrator improves on the judge's verdicts, so none is used.")
    if benchmark_path and report.calibration_path.parent == benchmark_path.parent:
        print(f"Wrote {report.calibration_path}; commit it.")
    else:
        print(f"Wrote {report.calibration_path}.")
    if not report.record.counts.is_better_than_random:
        print("This judge is no better than chance, and from now on cannot pass a gate.")


def run_draft_command(arguments: Namespace) -> None:
    """Have a model draft a check in Python, for you to review. It is not run."""
    from ubench_tasks.curation.check_generation import draft_check
    from ubench_tasks.files import project
    from ubench_tasks.files.disk import write_text
    from ubench_tasks.targets.pool import TargetPool

    check_name = arguments.name
    if not (check_name.isidentifier() and check_name.isascii()):
        raise UbenchError(f"`name` must be an ASCII Python identifier, got {check_name!r}")
    draft_path = Path(f"{check_name}.py.draft")
    if draft_path.exists():
        raise UbenchError("the file exists already; choose another `name`", draft_path)
    target = TargetPool(build_run_config(arguments, options.TARGET_OPTIONS)).get_target(
        "unit", project.find_root()
    )
    write_text(draft_path, draft_check(target, check_name, arguments.description))
    print(f"Wrote {draft_path}. Review it, rename it to {check_name}.py, and add this check:")
    print(f'  - python: "{check_name}:{check_name}"')
