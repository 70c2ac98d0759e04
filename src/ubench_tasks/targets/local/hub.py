"""Downloads a model from the Hugging Face hub. Every run queries it, to notice a new revision."""

import atexit
import os
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from ubench_tasks.errors import UbenchError
from ubench_tasks.files.download_errors import explain_download_errors

CONFIG_PATTERNS = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.spm"]
WEIGHT_PATTERNS = ["*.safetensors", "*.bin"]
"""In order of preference."""
NAMED_TEMPLATE_PATTERN = "additional_chat_templates/*.jinja"
"""Chat templates besides the default one, such as `tool_use`."""
_IGNORED_PATTERNS = ["*/*", "consolidated*"]
_PROGRESS_BAR_DELAY_SECONDS = 2
_PREFETCH_PROCESSES: dict[tuple[str, str | None], subprocess.Popen[bytes]] = {}


def prefetch_snapshot(repository_id: str, revision: str | None) -> None:
    """Start downloading `revision` of the Hugging Face `repository_id` in a subprocess.

    A later `download_snapshot` with the same arguments waits for it and uses its result. The
    subprocess is killed at exit.
    """
    command = [sys.executable, "-P", "-m", __name__, repository_id, revision or ""]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    _PREFETCH_PROCESSES[repository_id, revision] = process
    atexit.register(process.kill)


def download_snapshot(repository_id: str, revision: str | None, kind: str = "model") -> Path:
    """Download `revision` of the Hugging Face `repository_id`; return its local directory.

    Only configuration, tokenizer and weight files are fetched, preferring safetensors. The result
    of a pending `prefetch_snapshot` is used if it succeeded. A failure raises `UbenchError`, in
    which `kind` names the download.
    """
    if process := _PREFETCH_PROCESSES.pop((repository_id, revision), None):
        prefetched_path, _ = process.communicate()
        if prefetched_path:
            return Path(os.fsdecode(prefetched_path))
    from huggingface_hub import snapshot_download

    download_files = partial(snapshot_download, repository_id, tqdm_class=_build_delayed_bar())
    with explain_download_errors(kind, repository_id, revision):
        for weight_pattern in WEIGHT_PATTERNS:
            snapshot_directory = Path(
                download_files(
                    revision=revision,
                    allow_patterns=[*CONFIG_PATTERNS, weight_pattern],
                    ignore_patterns=_IGNORED_PATTERNS,
                )
            )
            if any(snapshot_directory.glob(weight_pattern)):
                break
        # The directory is named after its commit, whose listing is cached, so this sends no query.
        # The configuration is matched too, as huggingface_hub warns if no file matches.
        template_patterns = [NAMED_TEMPLATE_PATTERN, "config.json", "adapter_config.json"]
        download_files(revision=snapshot_directory.name, allow_patterns=template_patterns)
    return snapshot_directory


def _build_delayed_bar() -> type:
    """Return a tqdm class that stays hidden unless a download takes noticeable time."""
    from tqdm import tqdm

    class DelayedBar(tqdm):  # type: ignore[misc]
        """A progress bar that appears after a delay and is cleared at the end."""

        def __init__(self, *args: object, **bar_options: object) -> None:
            """Pass the arguments to tqdm, without the `name` that huggingface_hub adds."""
            bar_options.pop("name", None)
            bar_options |= {"delay": _PROGRESS_BAR_DELAY_SECONDS, "leave": False, "disable": None}
            super().__init__(*args, **bar_options)

    return DelayedBar


if __name__ == "__main__":
    # On empty output, the parent process repeats the download and reports the error itself.
    with suppress(UbenchError, KeyboardInterrupt):
        sys.stdout.buffer.write(os.fsencode(download_snapshot(sys.argv[1], sys.argv[2] or None)))
