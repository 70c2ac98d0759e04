"""Reads and writes calibration files, which have one record for each check and jury.

A benchmark's records are in one file beside it (format 2). A record made without a benchmark is
shared: it has its own file in `.ubench/calibrations/`, and applies to every check with the same
options and judges (formats 1 and 2).
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, TypedDict

from ubench_tasks.benchmarks import discovery
from ubench_tasks.checks.judged import JudgedCheck
from ubench_tasks.errors import UbenchError
from ubench_tasks.files import project
from ubench_tasks.files.disk import read_json, write_text
from ubench_tasks.json_keys import JsonKey
from ubench_tasks.records.serialization import deserialize, serialize_record
from ubench_tasks.stats.agreement import ConfusionCounts
from ubench_tasks.stats.calibrator import Calibrator

_FORMAT_VERSION = 2
_DIRECTORY_NAME = "calibrations"
_FILE_HASH_LENGTH = 16


class CalibrationKey(TypedDict):
    """The check definition and the judges of a calibration. Its JSON names a shared file."""

    check: Mapping[str, object]
    judges: list[list[str]]


@dataclass(frozen=True)
class CalibrationRecord:
    """The result of `ubench calibrate` for one check and jury."""

    check_definition: Annotated[Mapping[str, object], JsonKey("check")]
    judges: Annotated[list[list[str]], JsonKey("judges")]
    """The name and the endpoint of each judge."""
    counts: Annotated[ConfusionCounts, JsonKey("counts")]
    check_name: Annotated[str, JsonKey("name")] = ""
    judge_fingerprint: Annotated[str, JsonKey("basis")] = ""
    """A hash of the judges' files and settings, and of the prompt. Format 1 has none."""
    biases: Annotated[Mapping[str, float], JsonKey("leans")] = field(default_factory=dict)
    calibrator: Annotated[Calibrator | None, JsonKey("fit")] = None

    @property
    def key(self) -> CalibrationKey:
        """The check definition and the judges that the record applies to."""
        return {"check": self.check_definition, "judges": self.judges}


def get_calibration_path(check: JudgedCheck) -> Path | None:
    """Return the calibration file of the benchmark of `check`, or None if it has no benchmark.

    It is beside the benchmark file, or for a built-in benchmark, in the project's `.ubench`
    directory.
    """
    if check.benchmark_path is None:
        return None
    calibration_path = project.get_sibling_path(check.benchmark_path, project.CALIBRATION_FILENAME)
    if calibration_path.resolve().is_relative_to(discovery.BUILT_IN_DIRECTORY.resolve()):
        return project.get_state_directory() / _DIRECTORY_NAME / calibration_path.name
    return calibration_path


def _build_shared_path(calibration_key: CalibrationKey) -> Path:
    """Return the path, relative to `.ubench`, of the project-wide record for `calibration_key`.

    It is `calibrations/HASH.json`, where the hash covers the key's check definition and judges.
    """
    key_hash = hashlib.sha256(json.dumps(calibration_key, sort_keys=True).encode()).hexdigest()
    return Path(_DIRECTORY_NAME, f"{key_hash[:_FILE_HASH_LENGTH]}.json")


def save_calibration(record: CalibrationRecord, calibration_path: Path | None) -> Path:
    """Write `record` to `calibration_path`, and return the path that was written.

    It replaces any record there with the same check name and judges. For None, it goes into a
    project-wide file in `.ubench`, named by a hash of its check and judges.
    """
    document: Mapping[str, object]
    if calibration_path is None:
        calibration_path = project.ensure_state_directory() / _build_shared_path(record.key)
        document = serialize_record(record)
    else:
        other_records = [
            stored_record
            for stored_record in read_calibrations(calibration_path)
            if stored_record.check_name != record.check_name
            or stored_record.judges != record.judges
        ]
        document = {"calibrations": list(map(serialize_record, [*other_records, record]))}
    document_text = json.dumps({"format": _FORMAT_VERSION, **document}, indent=1)
    write_text(calibration_path, document_text + "\n")
    return calibration_path


def read_shared_calibration(calibration_key: CalibrationKey) -> CalibrationRecord | None:
    """Return the project-wide calibration for `calibration_key`, or None if there is none.

    Such a record was made without a benchmark, and applies to any check with these options and
    judges.
    """
    records = read_calibrations(project.get_state_directory() / _build_shared_path(calibration_key))
    return records[0] if records else None


def read_calibrations(calibration_path: Path) -> list[CalibrationRecord]:
    """Return the records in the file at `calibration_path`; none if it does not exist.

    Raise `UbenchError` if the file is invalid, or has a later format.
    """
    if not calibration_path.exists():
        return []
    try:
        document = read_json(calibration_path)
        format_version = document.pop("format")
        if format_version > _FORMAT_VERSION:
            message = (
                f"calibration format {format_version} is from a later version of ubench-tasks; "
                f"upgrade, as this one reads up to format {_FORMAT_VERSION}"
            )
            raise UbenchError(message, calibration_path)
        entries = document.get("calibrations", [document])
        return [deserialize(CalibrationRecord, entry) for entry in entries]
    except KeyError, TypeError, AttributeError:
        message = "invalid calibration file; delete it, and run `ubench calibrate` again"
        raise UbenchError(message, calibration_path) from None
