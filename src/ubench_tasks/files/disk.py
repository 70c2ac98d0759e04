"""Size-limited reads and atomic writes of text, JSON and JSON Lines files."""

import errno
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from ubench_tasks.errors import UbenchError

MEGABYTE = 2**20
MAX_DATA_BYTES = 512 * MEGABYTE
_MAX_TEMPORARY_STEM_LENGTH = 100
_UNICODE_LINE_SEPARATORS = "\x85\u2028\u2029"


def read_text(path: Path, max_bytes: int = 16 * MEGABYTE) -> str:
    """Return the text of the UTF-8 file at `path`, with line endings normalized to `\n`.

    Raise `UbenchError` if the file is unreadable, not UTF-8, or larger than `max_bytes`.
    """
    try:
        if path.stat().st_size > max_bytes:
            raise UbenchError(
                f"the file is larger than the limit of {max_bytes // MEGABYTE} MB", path
            )
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UbenchError(f"cannot read the file: {error.strerror}", path) from None
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        message = "the file is not UTF-8; save it as UTF-8"
        raise UbenchError(message, f"{path}:{line_number}") from None


def read_json(path: Path, max_bytes: int = 64 * MEGABYTE) -> Any:
    """Parse the JSON file at `path`. Raise `UbenchError` if it is invalid or over `max_bytes`."""
    try:
        return json.loads(read_text(path, max_bytes))
    except json.JSONDecodeError as error:
        raise UbenchError(f"not JSON: {error.msg}", f"{path}:{error.lineno}") from None
    except RecursionError:
        raise UbenchError("the file is nested too deeply", path) from None


@contextmanager
def replace_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary binary file that atomically replaces `path` when the block succeeds.

    Parent directories are created. A device or a pipe is written directly. Any `OSError`, such as
    for a read-only file, is raised as `UbenchError`.
    """
    resolved_path = Path(os.path.realpath(path))
    temporary_stem = resolved_path.name[:_MAX_TEMPORARY_STEM_LENGTH]
    temporary_path = resolved_path.with_name(f".{temporary_stem}.{os.urandom(4).hex()}.tmp")
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as output_file:
                yield output_file
            return
        if resolved_path.exists() and not os.access(resolved_path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        resolved_path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("xb") as output_file:
            if resolved_path.exists():
                shutil.copymode(resolved_path, temporary_path)
            yield output_file
            output_file.flush()
            os.fsync(output_file.fileno())
        temporary_path.replace(resolved_path)
    except OSError as error:
        raise UbenchError(f"cannot write the file: {error.strerror}", path) from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def write_text(path: Path, text: str) -> None:
    """Atomically write `text` to `path` as UTF-8, creating parent directories."""
    with replace_atomically(path) as output_file:
        output_file.write(text.encode(errors="backslashreplace"))


def format_json_lines(rows: Iterable[object]) -> str:
    """Return `rows` as JSON Lines, escaping the characters that some readers treat as newlines."""
    text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    for separator in _UNICODE_LINE_SEPARATORS:
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return text


def write_json_lines(path: Path, rows: Iterable[object]) -> None:
    """Atomically write `rows` to `path` as JSON Lines."""
    write_text(path, format_json_lines(rows))


def append_json_lines(path: Path, rows: Iterable[object]) -> None:
    """Atomically append `rows` to the JSON Lines file at `path`, creating it if necessary.

    A missing final newline is added first.
    """
    with replace_atomically(path) as output_file:
        existing_bytes = path.read_bytes() if path.exists() else b""
        if existing_bytes and not existing_bytes.endswith(b"\n"):
            existing_bytes += b"\n"
        output_file.write(
            existing_bytes + format_json_lines(rows).encode(errors="backslashreplace")
        )
