"""The validated options of a run, which every front end builds."""

import os
from collections.abc import Callable, Mapping
from copy import replace
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Protocol, Self

from ubench_tasks.config.options import (
    JUDGE_OPTIONS,
    TARGET_OPTIONS,
    JudgeOptions,
    Selection,
    TargetOptions,
    validate_keywords,
)
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.records import Attempt


class NamedTarget(Protocol):
    """An open `Target`, whose class belongs to a higher layer."""

    name: str


type ModelReference = (
    str | os.PathLike[str] | NamedTarget | Callable[..., object] | tuple[object, object]
)
"""Anything that `open_target` accepts as its `model`."""

type ProgressCallback = Callable[[int, int], None]
"""Receives the number of completed calls and the total number of calls."""

type RegressionCallback = Callable[[str, Attempt], None]
"""Receives a benchmark name, and an attempt whose failed checks are those that regressed."""


class GroupedOptions(TargetOptions, JudgeOptions, Selection, total=False):
    """The keywords of `run` that `RunConfig` keeps in dictionaries: model, judge and selection."""


class RunOptions(GroupedOptions, total=False):
    """All keyword-only parameters of `run`, for functions that forward them."""

    judge: ModelReference | None
    user_model: ModelReference | None
    system: str | Path | None
    quick: bool
    seed: int
    cache: bool
    record: bool
    run_id: str | None
    if_exists: Literal["fail", "resume", "restart"]
    update_baseline: bool
    accept_regression: bool
    progress: ProgressCallback | None
    on_regression: RegressionCallback | None


_KEYWORDS_BY_GROUP = {
    "target_options": TargetOptions.__annotations__.keys(),
    "judge_options": JudgeOptions.__annotations__.keys(),
    "selection": Selection.__annotations__.keys(),
}


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The options of a run. `ubench_tasks.run` documents each field.

    Construction raises `UbenchError` for a value of the wrong type or out of range. `open_target`
    validates the models, when they are opened.
    """

    model: ModelReference | None = None
    target_options: TargetOptions = field(default_factory=TargetOptions)
    judge: ModelReference | None = None
    user_model: ModelReference | None = None
    judge_options: JudgeOptions = field(default_factory=JudgeOptions)
    selection: Selection = field(default_factory=Selection)
    system: str | Path | None = None
    quick: bool = False
    seed: int = 0
    cache: bool = True
    record: bool = True
    run_id: str | None = None
    if_exists: Literal["fail", "resume", "restart"] = "fail"
    update_baseline: bool = False
    accept_regression: bool = False
    progress: ProgressCallback | None = None
    on_regression: RegressionCallback | None = None

    def __post_init__(self) -> None:
        """Raise `UbenchError` if a field has the wrong type or is out of range."""
        validate_keywords(self.to_keywords())

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, object]) -> Self:
        """Build a config from flat `keywords`, as `run`, argparse and the history supply them.

        A value of None selects the default. An unknown keyword or an invalid value raises
        `UbenchError`.
        """
        field_names = {config_field.name for config_field in fields(cls)} - set(_KEYWORDS_BY_GROUP)
        valid_keywords = field_names.union(*_KEYWORDS_BY_GROUP.values())
        for keyword in keywords:
            if keyword not in valid_keywords:
                raise UbenchError(format_unknown_choice("option", keyword, valid_keywords))
        set_keywords = {keyword: value for keyword, value in keywords.items() if value is not None}
        field_values: dict[str, Any] = {
            keyword: value for keyword, value in set_keywords.items() if keyword in field_names
        }
        for group_name, group_keywords in _KEYWORDS_BY_GROUP.items():
            field_values[group_name] = {
                keyword: value
                for keyword, value in set_keywords.items()
                if keyword in group_keywords
            }
        return cls(**field_values)

    def to_keywords(self) -> dict[str, object]:
        """Return all fields as one flat dict, from which `from_keywords` builds an equal config.

        The dicts of target options, judge options and case filters are merged into it.
        """
        keywords: dict[str, object] = {}
        for field_name, value in vars(self).items():
            if field_name in _KEYWORDS_BY_GROUP:
                keywords |= value
            else:
                keywords[field_name] = value
        return keywords

    def get_model_keywords(self) -> dict[str, object]:
        """Return the model, the judge, the simulated user's model and their options, as keywords.

        Values that are None are omitted.
        """
        return {
            keyword: value
            for keyword, value in self.to_keywords().items()
            if value is not None and (keyword in TARGET_OPTIONS or keyword in JUDGE_OPTIONS)
        }

    def get_repeated_keywords(self) -> dict[str, object]:
        """Return the keywords, other than those of models, that a resumed or restarted run repeats.

        They are `system`, `quick`, `seed`, `cache`, `record` and the case filters.
        """
        return {
            "system": self.system,
            "quick": self.quick,
            "seed": self.seed,
            "cache": self.cache,
            "record": self.record,
            **self.selection,
        }

    def with_model(
        self, model: ModelReference | None, target_options: TargetOptions | None = None
    ) -> RunConfig:
        """Return a copy with `model` and `target_options` replaced; None clears the options."""
        return replace(self, model=model, target_options=target_options or {})
