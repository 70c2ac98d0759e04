"""`ubench list`, `cases`, `init`, `schema` and `export`."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ubench_tasks.cli import sources
from ubench_tasks.cli.arguments import (
    INVALID_INPUT_EXIT_CODE,
    Subparsers,
    add_command,
    report_skipped,
)
from ubench_tasks.config.options import format_flag
from ubench_tasks.errors import UbenchError, format_names
from ubench_tasks.formatting import format_count

if TYPE_CHECKING:
    from ubench_tasks.benchmarks.benchmark import Benchmark
    from ubench_tasks.curation.scaffolding import Scaffold
    from ubench_tasks.data.importers.sources import ImportOptions

_STARTER_DIRECTORY = Path(__file__).parent / "starter"


def register_commands(commands: Subparsers) -> None:
    """Add `list`, `cases`, `init`, `schema` and `export` to the subparsers `commands`."""
    add_command(commands, "list", run_list_command)

    parser = add_command(commands, "cases", run_cases_command)
    parser.add_argument("benchmark", metavar="NAME_OR_FILE")
    parser.add_argument("--split", default="test", help="test (the default) or train")

    parser = add_command(commands, "init", run_init_command)
    parser.add_argument(
        "name",
        nargs="?",
        default="returns",
        help="the benchmark's name, optionally after a directory (returns)",
    )
    parser.add_argument("--from", dest="source", metavar="SOURCE", help=sources.SOURCE_HELP)
    sources.add_source_options(parser)

    add_command(commands, "schema", run_schema_command)
    _add_export_arguments(add_command(commands, "export", run_export_command))


def _add_export_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `ubench export` to `parser`.

    They are the benchmarks, `--out`, and the format switches `--dataset`, `--native` and `--chat`.
    """
    parser.add_argument(
        "benchmarks", nargs="*", metavar="NAME_OR_FILE", help="by default, all of this project"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path(),
        metavar="DIRECTORY",
        help="the parent directory of tasks/ and cards/",
    )
    parser.add_argument(
        "--dataset", action="store_true", help="write a dataset directory for each instead"
    )
    parser.add_argument(
        "--native",
        action="store_true",
        help="use only the frameworks' built-in components, to run without this package",
    )
    parser.add_argument(
        "--chat", action="store_true", help="write each one's training cases in TRL's chat format"
    )


def run_list_command(_: Namespace) -> int:
    """List this project's benchmarks and the built-in ones."""
    from ubench_tasks.benchmarks import discovery
    from ubench_tasks.benchmarks.loader import read_benchmark
    from ubench_tasks.reports import terminal
    from ubench_tasks.reports.document import Cell, Table

    table_rows: list[list[Cell]] = []
    exit_code = 0
    builtin_entries = discovery.list_suite_entries()
    for entry in (*discovery.list_project_entries(), *builtin_entries):
        try:
            benchmark = read_benchmark(entry.path)
        except UbenchError as error:
            print(f"ubench: {error}", file=sys.stderr)
            exit_code = INVALID_INPUT_EXIT_CODE
            continue
        file_label = "(built-in)" if entry in builtin_entries else str(entry.path)
        group_names = " ".join(benchmark.groups)
        table_rows.append(
            [benchmark.name, len(benchmark.cases), group_names, file_label, benchmark.description]
        )
    terminal.print_blocks([Table(["name", "cases", "groups", "file", "about"], table_rows)])
    return exit_code


def run_cases_command(arguments: Namespace) -> None:
    """Print a benchmark's cases as JSON Lines."""
    from ubench_tasks.benchmarks import discovery
    from ubench_tasks.curation.dataset_export import load_redacted_split
    from ubench_tasks.files.disk import format_json_lines
    from ubench_tasks.records.serialization import serialize_case_row
    from ubench_tasks.redaction import SECRETS

    SECRETS.add_environment()  # first, because a loading error can quote a secret
    cases = load_redacted_split(discovery.load(arguments.benchmark), arguments.split)
    output_text = format_json_lines(map(serialize_case_row, cases))
    sys.stdout.buffer.write(output_text.encode(errors="backslashreplace"))


def run_init_command(arguments: Namespace) -> None:
    """Create a benchmark, from a template or from existing data."""
    from ubench_tasks.curation import scaffolding

    base_path = scaffolding.parse_base_path(arguments.name)
    for option_name in sources.SOURCE_OPTION_NAMES:
        if getattr(arguments, option_name) and not arguments.source:
            raise UbenchError(f"{format_flag(option_name)} needs --from")
    scaffolding.verify_name_is_unused(base_path.name)
    if arguments.source:
        scaffold = _import_scaffold(base_path.name, sources.build_import_options(arguments))
    else:
        scaffold = scaffolding.load_starter_scaffold(base_path.name, _STARTER_DIRECTORY)
    written_paths = scaffolding.write_scaffold(scaffold, base_path, _STARTER_DIRECTORY)
    summary = f"Wrote {', '.join(map(str, written_paths))}"
    if scaffold.case_count:
        summary += f" with {format_count(scaffold.case_count, 'case')}"
    if scaffold.example_count:
        summary += f" and {format_count(scaffold.example_count, 'few-shot example')}"
    print(f"{summary}. Run it with:")
    print(f"  ubench run {base_path.name} --model HuggingFaceTB/SmolLM2-360M-Instruct")


def _import_scaffold(benchmark_name: str, import_options: ImportOptions) -> Scaffold:
    """Import the data source in `import_options`, and infer the files of a new benchmark from it.

    The files are returned, not written. Notes on the columns, skipped duplicates and chosen checks
    are printed. Raise `UbenchError` if the source has an invalid row or no case.
    """
    from ubench_tasks.curation.benchmark_inference import infer_scaffold
    from ubench_tasks.data.importers.pipeline import import_splits
    from ubench_tasks.data.importers.sources import read_source

    source = read_source(import_options, sources.read_framework_rows, for_scaffold=True)
    test_split, training_split = import_splits(source, import_options)
    report_skipped(test_split.duplicate_messages + training_split.duplicate_messages)
    source_path = Path(import_options.source)
    print(f"Read {source_path}:")
    sources.print_notes(source.iter_summary())
    if not test_split.cases:
        raise UbenchError("no case was found", source_path)
    test_cases = test_split.cases[: import_options.limit]
    scaffold = infer_scaffold(benchmark_name, test_cases, training_split.cases, source.roles)
    sources.print_notes(scaffold.notes)
    return scaffold


def run_schema_command(_: Namespace) -> None:
    """Print the JSON Schema of a benchmark file, for editors."""
    from ubench_tasks.benchmarks.json_schema import build_benchmark_schema

    print(json.dumps(build_benchmark_schema(), separators=(",", ":")))


def run_export_command(arguments: Namespace) -> None:
    """Write the lm-eval tasks and Unitxt cards of benchmarks."""
    from ubench_tasks.benchmarks import discovery

    benchmarks = discovery.find_benchmarks(
        arguments.benchmarks or [entry.path for entry in discovery.list_project_entries()]
    )
    if not benchmarks:
        raise UbenchError("this project has no benchmark yet; create one with `ubench init`")
    if arguments.dataset or arguments.chat:
        _warn_about_redactions(benchmarks)
        _export_datasets(benchmarks, arguments.out, as_chats=arguments.chat)
    elif arguments.native:
        from ubench_tasks.bridges.native_export import export_native_benchmarks

        _warn_about_redactions(benchmarks)
        print(*export_native_benchmarks(benchmarks, arguments.out), sep="\n")
    else:
        _export_tasks_and_cards(benchmarks, arguments.out)


def _warn_about_redactions(benchmarks: Sequence[Benchmark]) -> None:
    """Print to standard error the ids of the cases of `benchmarks` that contain a secret.

    An export redacts those secrets.
    """
    from ubench_tasks.curation.dataset_export import find_redacted_case_ids

    for benchmark in benchmarks:
        if case_ids := find_redacted_case_ids(benchmark):
            message = (
                f"{benchmark.name}: secrets are redacted in the cases {format_names(case_ids)}"
            )
            print(message, file=sys.stderr)


def _export_datasets(
    benchmarks: Sequence[Benchmark], output_directory: Path, *, as_chats: bool
) -> None:
    """Write each of `benchmarks` as a dataset to `output_directory`/NAME, and print how to load it.

    The format is TRL's chat format for fine-tuning if `as_chats`, and otherwise Parquet. Raise
    `UbenchError` if such a directory exists.
    """
    from ubench_tasks.curation.dataset_export import write_parquet_dataset
    from ubench_tasks.tuning.splits import split_benchmarks, write_chat_splits

    chat_splits = split_benchmarks(benchmarks, [], seed=0) if as_chats else []
    for benchmark_index, benchmark in enumerate(benchmarks):
        dataset_directory = output_directory / benchmark.name
        if dataset_directory.exists():
            message = "the directory exists already; delete it, or give another --out"
            raise UbenchError(message, dataset_directory)
        if as_chats:
            write_chat_splits(chat_splits[benchmark_index], dataset_directory)
        else:
            write_parquet_dataset(benchmark, dataset_directory)
        load_call = f"datasets.load_dataset({str(dataset_directory)!r})"
        print(f"Wrote {dataset_directory}. Open it with {load_call}")


def _export_tasks_and_cards(benchmarks: Sequence[Benchmark], output_directory: Path) -> None:
    """Export `benchmarks` as lm-eval tasks and Unitxt cards, and print how to use them.

    They are written to `tasks/` and `cards/` in `output_directory`.
    """
    from ubench_tasks.bridges.export import export_benchmarks

    export_benchmarks(benchmarks, output_directory)
    tasks_directory = output_directory / "tasks"
    cards_directory = output_directory / "cards"
    task_names = ",".join(f"ubench_{benchmark.name}" for benchmark in benchmarks)
    lm_eval_options = f"--include_path {tasks_directory} --tasks {task_names} --apply_chat_template"
    register_call = f"ubench_tasks.unitxt.register({str(cards_directory)!r})"
    print(f"Wrote {tasks_directory} and {cards_directory}. Use them with:")
    print(f"  lm_eval {lm_eval_options} --model ...")
    print(f"  {register_call}  # cards.ubench.{benchmarks[0].name}")
