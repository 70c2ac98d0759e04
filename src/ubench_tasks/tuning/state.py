"""The state file from which an interrupted tuning job resumes."""

import json
from dataclasses import dataclass
from pathlib import Path

from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import read_json, write_text
from ubench_tasks.records.serialization import JsonObject

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class StateFile:
    """The JSON object at `path`: the keys `format` and `job`, and those of the job's strategy."""

    path: Path
    data: JsonObject

    @property
    def output_directory(self) -> Path:
        """The directory of this checkpoint file, in which its tuning job writes all output."""
        return self.path.parent

    def save(self) -> None:
        """Write the tuning job's progress, the attribute `data`, to the file `path` as JSON."""
        write_text(self.path, json.dumps(self.data))


def load_state_file(state_path: Path, job_hash: str, *, overwrite: bool) -> StateFile:
    """Return the tuning job's checkpoint at `state_path`, or an empty, unsaved one if it is absent.

    With `overwrite`, any saved state is ignored. Raise `UbenchError` if the saved state is
    malformed or has a hash of its inputs other than `job_hash`, or if the file is absent but its
    directory is not empty.
    """
    output_directory = state_path.parent
    has_state = state_path.exists()
    if not has_state and output_directory.exists():
        is_occupied = output_directory.is_file() or any(output_directory.iterdir())
        if is_occupied:
            message = f"--out must be an empty directory or contain {state_path.name}"
            raise UbenchError(message, output_directory)
    if overwrite or not has_state:
        return StateFile(state_path, {"format": _FORMAT_VERSION, "job": job_hash})
    saved_data = read_json(state_path)
    if not isinstance(saved_data, dict) or "job" not in saved_data:
        raise UbenchError('invalid job state: expected a JSON object with key "job"', state_path)
    if saved_data["job"] != job_hash:
        message = (
            f"job hash mismatch: saved {saved_data['job']}, current {job_hash}. The data, settings "
            "or model changed; use a different --out or pass --overwrite"
        )
        raise UbenchError(message, output_directory)
    return StateFile(state_path, saved_data)
