"""The pydantic model of a `NAME.ubench.yaml` file."""

from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from ubench_tasks.benchmarks.benchmark import GenerationSettings
from ubench_tasks.data.columns import ColumnResolver
from ubench_tasks.files.validation import StrictModel, TextList
from ubench_tasks.records import Level


class NamedFile(StrictModel):
    """A reference to a file, relative to the benchmark file."""

    file: str


class CaseFile(NamedFile):
    """A file of cases, with the column for each case key that its header does not identify."""

    question: str = ""
    answer: str = ""
    context: str = ""
    id: str = ""
    tags: str = ""
    category: str = ""

    @property
    def columns(self) -> ColumnResolver:
        """The mapping from case keys, such as "question", to column names in this case file.

        It has only the names that the benchmark file sets explicitly.
        """
        return ColumnResolver(self.model_dump(exclude={"file"}, exclude_defaults=True))


class DataFiles(StrictModel):
    """The file of each split."""

    test: CaseFile
    train: CaseFile | None = None

    @field_validator("test", "train", mode="before", json_schema_input_type=CaseFile | str | None)
    @classmethod
    def _expand_file_name(cls, entry: object) -> object:
        """Return `{"file": entry}` if `entry` is a string, and otherwise `entry` unchanged."""
        return {"file": entry} if isinstance(entry, str) else entry


class BenchmarkDefinition(StrictModel):
    """The keys of a benchmark file. The loader validates those that take several forms."""

    name: str = ""
    description: str | None = None
    groups: TextList = []
    system: Any = None
    prompt: Any = None
    examples: Any = None
    tools: Any = None
    max_steps: int = Field(default=8, ge=1, le=100)
    response_format: Any = None
    documents: bool = False
    data: DataFiles
    generation: GenerationSettings = Field(default_factory=GenerationSettings)
    level: Level = "unit"
    repeats: int = Field(default=1, ge=1, le=1000)
    sources: TextList = []
    recipe: TextList = []
    checks: list[Any] = []
    gates: dict[str, Any] | None = None

    @field_validator("name", "groups")
    @classmethod
    def _validate_names(cls, value: str | list[str]) -> str | list[str]:
        """Return `value`, a benchmark name or a list of group names.

        Raise `ValueError` if a name is empty or has anything but ASCII letters, digits and
        underscores.
        """
        for name in [value] if isinstance(value, str) else value:
            validate_benchmark_name(name)
        return value


def validate_benchmark_name(name: str) -> None:
    """Raise `ValueError` unless `name` is one or more ASCII letters, digits or underscores.

    Such a name is valid for an lm-eval task, a Unitxt card and a file.
    """
    if not (name.isascii() and name.replace("_", "a").isalnum()):
        raise ValueError(f"a name must have only letters, digits and underscores, got {name!r}")


def get_default_name(benchmark_path: Path) -> str:
    """Return the file name of `benchmark_path` up to its first dot, with "-" replaced by "_".

    That is the benchmark's name if the file has no key `name`.
    """
    return benchmark_path.name.partition(".")[0].replace("-", "_")
