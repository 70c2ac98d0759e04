"""Explains the root cause of a failed download from the Hugging Face hub."""

import errno
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

from ubench_tasks.errors import UbenchError, describe_exception

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)
_UNWRITABLE_ERRNOS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST)
_LOGIN_ADVICE = "run `hf auth login` or set HF_TOKEN"


@contextmanager
def explain_download_errors(kind: str, name: str, revision: str | None = None) -> Iterator[None]:
    """Turn an exception in the block into a `UbenchError` that gives its root cause.

    `kind` is what was being loaded, such as "model". `name` is the repository id or the local path
    that the user gave, and `revision` its requested revision.
    """
    try:
        yield
    except UbenchError:
        raise
    except Exception as error:
        cause = _explain_error(error, name, revision)
        raise UbenchError(f"cannot load the {kind} {name!r}: {cause}") from error


def _explain_error(error: Exception, name: str, revision: str | None) -> str:
    """Return why `error` occurred while loading the repository or path `name` at `revision`.

    Disk, path and hub problems get advice. Any other error is described with the library that
    raised it.
    """
    # Libraries wrap the cause in errors of their own, whose messages often guess.
    error_chain = list(_iter_exception_chain(error))
    local_path = Path(name).expanduser()
    if name and local_path.is_file():
        return "it is a file; give the directory that contains it"
    if cause := _explain_storage_error(error_chain):
        return cause
    if not (name and local_path.is_dir()):
        if not _is_repository_id(name):
            return f"there is no such directory{_suggest_directory(local_path)}"
        if cause := _explain_hub_error(error_chain, name, revision):
            return cause + _suggest_directory(local_path)
    return f"{_find_raising_library(error)} raised {describe_exception(error)}"


def _iter_exception_chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error`, and then each of its causes or contexts once."""
    visited_ids = set()
    while error is not None and id(error) not in visited_ids:
        visited_ids.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _find_error[Error](
    error_chain: Sequence[BaseException], error_type: type[Error]
) -> Error | None:
    """Return the first exception of `error_type` in `error_chain`, or None."""
    return next((error for error in error_chain if isinstance(error, error_type)), None)


def _explain_storage_error(error_chain: Sequence[BaseException]) -> str:
    """Return the cause and remedy of a full disk or unwritable path in `error_chain`, or "".

    The remedy applies to the Hugging Face cache: set HF_HOME.
    """
    from huggingface_hub import constants

    advice = "set HF_HOME to another directory"
    for error in error_chain:
        error_number = getattr(error, "errno", None)
        # The Xet client, which is written in Rust, gives only the text.
        if error_number in _DISK_FULL_ERRNOS or os.strerror(errno.ENOSPC) in str(error):
            return (
                f"the disk of the cache {constants.HF_HUB_CACHE} is full; free space, or {advice}"
            )
        if isinstance(error, OSError) and error_number in _UNWRITABLE_ERRNOS and error.filename:
            local_path = Path(os.fsdecode(error.filename))
            cache_directories = (constants.HF_HOME, constants.HF_HUB_CACHE)
            if any(map(local_path.is_relative_to, cache_directories)):
                return f"the cache is not writable ({error.strerror}: {local_path}); {advice}"
            return f"{error.strerror}: {local_path}"
    return ""


def _explain_hub_error(
    error_chain: Sequence[BaseException], name: str, revision: str | None
) -> str:
    """Return the cause and remedy of a Hugging Face hub error in `error_chain`, or "".

    It recognizes a gated or missing repository `name`, a missing `revision`, offline mode, a failed
    connection and an HTTP error.
    """
    import httpx2
    from huggingface_hub import constants, errors

    hub_url = constants.ENDPOINT
    if _find_error(error_chain, errors.GatedRepoError):
        return f"the repository is gated; request access at {hub_url}/{name}, then {_LOGIN_ADVICE}"
    if _find_error(error_chain, errors.RevisionNotFoundError):
        return f"the repository has no revision {revision or 'main'!r}"
    if _find_error(error_chain, errors.RepositoryNotFoundError):
        return (
            f"there is no such directory, and no such repository at {hub_url} "
            f"(for a private one, {_LOGIN_ADVICE})"
        )
    # `datasets` raises a ConnectionError and drops its cause.
    is_uncached = any(
        isinstance(e, errors.LocalEntryNotFoundError | ConnectionError) for e in error_chain
    )
    if _find_error(error_chain, errors.OfflineModeIsEnabled) or (
        is_uncached and constants.is_offline_mode()
    ):
        return "it is not fully cached, and offline mode is on; unset HF_HUB_OFFLINE to download it"
    if transport_error := _find_error(error_chain, httpx2.TransportError):
        return (
            f"it is not fully cached, and the connection to {hub_url} failed "
            f"({describe_exception(transport_error)}); check the network, the proxy and HF_ENDPOINT"
        )
    if http_error := _find_error(error_chain, errors.HfHubHTTPError):
        response = http_error.response
        advice = f"; {_LOGIN_ADVICE}" if response.status_code == 401 else ""
        details = f" ({http_error.server_message})" if http_error.server_message else ""
        status = f"{response.status_code} {response.reason_phrase}"
        subject = f" for the revision {revision!r}" if revision else ""
        return f"{hub_url} answered {status}{subject}{details}{advice}"
    return ""


def _is_repository_id(name: str) -> bool:
    """Return whether `name` is syntactically a repository id of the Hugging Face hub."""
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(name)
    except HFValidationError:
        return False
    return True


def _suggest_directory(local_path: Path) -> str:
    """Return a hint with the existing directory of which `local_path` may be a typo, or ""."""
    try:
        sibling_names = [
            sibling.name for sibling in local_path.parent.iterdir() if sibling.is_dir()
        ]
    except OSError, ValueError:
        return ""
    close_names = get_close_matches(local_path.name, sibling_names, n=1, cutoff=0.7)
    return (
        f"; did you mean the directory {local_path.parent / close_names[0]}?" if close_names else ""
    )


def _find_raising_library(error: Exception) -> str:
    """Return the package of the innermost frame of `error` outside the standard library.

    Return "Python" if there is none.
    """
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    package_names = [str(frame.f_globals.get("__name__")).partition(".")[0] for frame in frames]
    return next(
        (
            package_name
            for package_name in reversed(package_names)
            if package_name not in sys.stdlib_module_names
        ),
        "Python",
    )
