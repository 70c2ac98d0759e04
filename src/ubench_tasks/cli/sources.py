"""The source options and output that `ubench init --from` and `ubench import` share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ubench_tasks.cli.arguments import COLUMN_MAP_ARGUMENT, parse_name_value
from ubench_tasks.config.options import build_number_parser
from ubench_tasks.formatting import format_count

if TYPE_CHECKING:
    from ubench_tasks.data.importers.sources import ImportOptions
    from ubench_tasks.data.tables import LocatedRow

SOURCE_HELP = "a file, hf:DATASET, lm-eval:TASK or unitxt:CARD"
SOURCE_OPTION_NAMES = ("map", "where", "matching", "limit", "split", "config", "include_path")
_MAX_NOTE_LINES = 12
_MAX_LINE_LENGTH = 300


def add_source_options(parser: ArgumentParser) -> None:
    """Add to `parser` the options that select and map the rows of an imported file or dataset.

    They are `--map`, `--where`, `--matching`, `--limit`, `--split`, `--config` and
    `--include-path`.
    """
    group = parser.add_argument_group("the source")
    group.add_argument(
        "--map",
        **COLUMN_MAP_ARGUMENT,
        help="the column for a case key, such as question=Ticket, answer=label.name or skip=Notes",
    )
    group.add_argument(
        "--where",
        type=parse_name_value,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="keep only cases in which KEY has this value",
    )
    group.add_argument(
        "--matching", metavar="REGEX", help="keep only cases whose question or context matches"
    )
    group.add_argument(
        "--limit",
        type=build_number_parser(1),
        metavar="N",
        help="keep only the first N distinct cases",
    )
    group.add_argument("--split", help="the split of a dataset, or of a file with several (test)")
    group.add_argument("--config", help="the configuration of a Hugging Face dataset")
    group.add_argument(
        "--include-path",
        metavar="DIRECTORY",
        help="a directory of additional lm-eval tasks, or a Unitxt catalog",
    )


def build_import_options(arguments: Namespace) -> ImportOptions:
    """Return the file or dataset to import, with its column map and filters, from `arguments`."""
    from ubench_tasks.data.importers.sources import ImportOptions

    return ImportOptions(
        source=arguments.source,
        column_map=arguments.map,
        conditions=arguments.where,
        pattern=arguments.matching,
        limit=arguments.limit,
        split=arguments.split,
        dataset_config=arguments.config,
        include_path=arguments.include_path,
    )


def read_framework_rows(
    framework: str, name: str, split: str | None, include_path: str | None
) -> Iterable[LocatedRow]:
    """Return the dataset rows of the Unitxt card or lm-eval task `name`.

    It is a card if `framework` is "unitxt", and otherwise a task. `split` selects the split, and
    `include_path` adds a Unitxt catalog or a directory of lm-eval tasks.
    """
    from ubench_tasks.bridges import public_datasets

    if framework == "unitxt":
        return public_datasets.iter_card_rows(name, split, include_path)
    return public_datasets.iter_task_rows(name, split, include_path)


def print_notes(notes: Iterable[str]) -> None:
    """Print `notes` indented, truncating long lines and notes with many lines."""
    from ubench_tasks.reports.document import sanitize_text

    for note in notes:
        lines = note.split("\n")
        displayed_lines = [sanitize_text(_truncate_line(line)) for line in lines[:_MAX_NOTE_LINES]]
        if len(lines) > _MAX_NOTE_LINES:
            omitted_lines = format_count(len(lines) - _MAX_NOTE_LINES, "more line")
            displayed_lines.append(f"… and {omitted_lines}")
        print("  " + "\n      ".join(displayed_lines))


def _truncate_line(line: str) -> str:
    """Return `line`, or its first 300 characters and an ellipsis if it is longer."""
    return line if len(line) <= _MAX_LINE_LENGTH else line[:_MAX_LINE_LENGTH] + "…"
