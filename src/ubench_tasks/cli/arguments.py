"""The argparse declarations and helpers that the commands share."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ubench_tasks.cli.standard_output import redirect_to_stderr
from ubench_tasks.config import options
from ubench_tasks.errors import UbenchError

if TYPE_CHECKING:
    from ubench_tasks.config.run_config import ProgressCallback, RunConfig

type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]

EXIT_CODES = {"pass": 0, "measured": 0, "fail": 1, "inconclusive": 3}
"""The exit code for each verdict."""
INVALID_INPUT_EXIT_CODE = 2
RUN_ID_ARGUMENT: dict[str, Any] = {"metavar": "RUN", "help": "a run id, or last, last~1, …"}
"""The `add_argument` keywords of an argument that names a recorded run."""
_MAX_NOTE_LENGTH = 1000


def add_command(
    subparsers: Subparsers, command_name: str, handler: Callable[[argparse.Namespace], int | None]
) -> argparse.ArgumentParser:
    """Add the subcommand `command_name` to `subparsers`, and return its parser.

    `handler` becomes the parsed `command` attribute, and its docstring the help text.
    """
    parser = subparsers.add_parser(
        command_name, help=handler.__doc__, description=handler.__doc__, allow_abbrev=False
    )
    parser.set_defaults(command=handler)
    return parser


def add_options(parser: argparse.ArgumentParser, title: str, table: options.OptionTable) -> None:
    """Add the options in `table` to `parser`, as a group headed `title`.

    Passing two different values to a single-valued option is a usage error.
    """
    argument_group = parser.add_argument_group(title)
    for option_name, option in table.items():
        argparse_keywords = {"action": _StoreOnceAction, **option.build_argparse_keywords()}
        argument_group.add_argument(options.format_flag(option_name), **argparse_keywords)


class _StoreOnceAction(argparse.Action):
    """Rejects a second value for an option, where argparse would silently keep the last."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        value: object,
        option_string: str | None = None,
    ) -> None:
        """Store `value` in `namespace`; exit with a usage error if another was passed before."""
        if getattr(namespace, self.dest) not in (self.default, value):
            advice = "; `ubench run` takes several" if option_string == "--model" else ""
            parser.error(f"{option_string} is given twice{advice}")
        setattr(namespace, self.dest, value)


def build_run_config(arguments: argparse.Namespace, *tables: options.OptionTable) -> RunConfig:
    """Return a run's settings, such as its model, from the command-line `arguments`.

    Only the options in `tables`, which map option names to their definitions, are read.
    """
    from ubench_tasks.config.run_config import RunConfig

    return RunConfig.from_keywords(options.get_option_values(arguments, *tables))


def add_benchmarks_argument(parser: argparse.ArgumentParser) -> None:
    """Add the positional argument that names any number of benchmarks to `parser`."""
    parser.add_argument(
        "benchmarks",
        nargs="*",
        metavar="NAME_OR_FILE",
        help="a benchmark, group, file or directory (default: all of the project's benchmarks)",
    )


def add_report_size_options(parser: argparse.ArgumentParser) -> None:
    """Add `--failures N` (failing cases to show) and `--details` (all benchmarks and tags)."""
    parser.add_argument(
        "--failures",
        type=options.build_number_parser(0),
        default=5,
        metavar="N",
        help="number of failing cases to show (default: 5)",
    )
    parser.add_argument("--details", action="store_true", help="show every benchmark and every tag")


@contextmanager
def show_progress() -> Iterator[ProgressCallback | None]:
    """Show a progress bar and yield its callback. Meanwhile, user code prints to standard error."""
    from ubench_tasks.reports.progress import show_progress_bar

    with redirect_to_stderr(), show_progress_bar() as on_progress:
        yield on_progress


def parse_name_value(argument_text: str) -> tuple[str, str]:
    """Split `argument_text` at its first "=" into a name and a value, for argparse.

    Raise `ArgumentTypeError` if the "=" or the name is missing. The value may be empty.
    """
    name, separator, value = argument_text.partition("=")
    if not (name and separator):
        raise argparse.ArgumentTypeError(f"must have the form NAME=VALUE, got {argument_text!r}")
    return name, value


COLUMN_MAP_ARGUMENT: dict[str, Any] = {
    "type": parse_name_value,
    "action": "append",
    "default": [],
    "metavar": "KEY=COLUMN",
}
"""The `add_argument` keywords of `--map`."""


def report_skipped(notes: Iterable[str]) -> None:
    """Print "skipped NOTE" to standard error for each of `notes`, truncated and sanitized."""
    from ubench_tasks.reports.document import sanitize_text, truncate_text

    for note in notes:
        print(f"skipped {sanitize_text(truncate_text(note, _MAX_NOTE_LENGTH))}", file=sys.stderr)


def add_case_output_options(parser: argparse.ArgumentParser, required: bool) -> None:
    """Add `--overwrite`, and an `--out` for a case file that may be `required`, to `parser`."""
    parser.add_argument(
        "--out",
        type=Path,
        required=required,
        metavar="FILE",
        help="JSON Lines file to write the cases to",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")


def validate_output_paths(
    arguments: argparse.Namespace,
    output_paths: Iterable[Path | None],
    input_paths: Iterable[Path | None],
) -> None:
    """Raise `UbenchError` if writing `output_paths` would destroy data.

    An existing file needs `arguments.overwrite`. One of `input_paths`, or another output, is never
    overwritten.
    """
    used_paths = {input_path.resolve() for input_path in input_paths if input_path}
    for output_path in filter(None, output_paths):
        # On a case-insensitive file system, two different paths can name one file.
        is_used = output_path.resolve() in used_paths or any(
            output_path.exists() and used_path.exists() and output_path.samefile(used_path)
            for used_path in used_paths
        )
        if is_used:
            message = "this file is an input or another output; choose a different path"
            raise UbenchError(message, output_path)
        if output_path.exists() and not arguments.overwrite:
            message = "the file exists; choose a different path, or pass --overwrite"
            raise UbenchError(message, output_path)
        used_paths.add(output_path.resolve())
