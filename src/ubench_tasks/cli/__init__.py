"""The `ubench` command. Each module registers its subcommands, and imports lazily to start fast."""

import argparse
import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from ubench_tasks.cli import (
    benchmarks,
    data,
    history,
    judges,
    rerun,
    run,
    serve,
    size,
    teachers,
    tune,
    watch,
)
from ubench_tasks.cli.arguments import INVALID_INPUT_EXIT_CODE
from ubench_tasks.cli.standard_output import reserve_stdout
from ubench_tasks.errors import UbenchError
from ubench_tasks.user_code.shutdown import limit_exit_time

_INTERRUPTED_EXIT_CODE = 130
_BROKEN_PIPE_EXIT_CODE = 141
_GC_THRESHOLD = 100_000
"""Collecting garbage this rarely saves a tenth of a command's time."""


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of `ubench`, with all its subcommands."""
    parser = argparse.ArgumentParser(
        prog="ubench",
        allow_abbrev=False,
        description="Run unit benchmarks on an LLM application.",
        epilog="Exit status: 0 passed or only measured, 1 a gate failed, 2 invalid input or "
        "usage, 3 inconclusive.",
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command_module in (
        run,
        watch,
        benchmarks,
        data,
        teachers,
        judges,
        size,
        history,
        rerun,
        serve,
        tune,
    ):
        command_module.register_commands(subparsers)
    return parser


def program() -> int:
    """Run `main` as the `ubench` executable, and return the exit code.

    This changes process-wide state: it makes garbage collection rarer, redirects what user code
    prints to standard error, and limits how long leftover threads can delay the exit.
    """
    gc.set_threshold(_GC_THRESHOLD)
    try:
        with reserve_stdout():
            return main()
    finally:
        limit_exit_time()
        # Freezing skips the final garbage collection. With torch loaded, triton would then
        # report the objects that it could not free as leaks, after the report.
        if "torch" not in sys.modules:
            gc.freeze()


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    """Within the context, send the package's log records only to standard error, as "ubench: …"."""
    import logging

    logger = logging.getLogger("ubench_tasks")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("ubench: %(message)s"))
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default `sys.argv[1:]`, and return its exit code.

    An `UbenchError` or `OSError` is printed and returns 2. Ctrl-C returns 130, and a broken pipe
    141. A usage error raises `SystemExit`.
    """
    if hasattr(sys.stdout, "reconfigure"):  # A reply may have unencodable characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    try:
        with _log_to_stderr():
            exit_code: int | None = arguments.command(arguments)
        sys.stdout.flush()
    except UbenchError as error:
        _print_error(str(error), error)
        return INVALID_INPUT_EXIT_CODE
    except KeyboardInterrupt as error:
        _print_error("interrupted", error)
        return _INTERRUPTED_EXIT_CODE
    except BrokenPipeError:
        return _BROKEN_PIPE_EXIT_CODE
    except OSError as error:  # For example, a full disk. Exit code 1 would mean a failed gate.
        _print_error(str(UbenchError(f"input or output failed: {error}")), error)
        return INVALID_INPUT_EXIT_CODE
    return exit_code or 0


def _print_error(message: str, error: BaseException) -> None:
    """Print `message` and the notes attached to `error` to standard error, if it is writable."""
    with suppress(OSError):
        print(f"ubench: {message}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
