"""Resolves and opens the models of a run, from its options or from `[tool.ubench]`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from ubench_tasks.config.options import MODEL_IDENTITY_OPTIONS, TargetOptions
from ubench_tasks.config.pyproject import find_named_model, load_project_settings
from ubench_tasks.config.run_config import ModelReference, RunConfig
from ubench_tasks.errors import UbenchError
from ubench_tasks.files import project
from ubench_tasks.targets import Target, open_target
from ubench_tasks.targets.local.transformers_objects import is_transformers_object, wrap_model_pair
from ubench_tasks.user_code.imports import prepend_to_sys_path

_DEFAULT_JUDGE_ROLE = "judge"


class MissingModelError(UbenchError):
    """Neither the options nor the project's settings name a model."""


class TargetPool:
    """Opens the model, the judges and the simulated user of `config`, each only once."""

    def __init__(self, config: RunConfig | None = None) -> None:
        """Take the models and their options from `config`, without opening any yet.

        The environment variable `UBENCH_JUDGE` is the default for the judge.
        """
        self.config = config or RunConfig()
        self._model = wrap_model_pair(self.config.model)
        self._judge = wrap_model_pair(self.config.judge)
        self._user_model = wrap_model_pair(self.config.user_model)
        self._default_judge = self._judge or os.environ.get("UBENCH_JUDGE")
        self._target_options = dict(self.config.target_options)
        self._judge_options = {
            keyword.removeprefix("judge_"): value
            for keyword, value in self.config.judge_options.items()
        }
        self._open_targets: dict[str, Target] = {}
        self.sanity_check_failures: dict[str, int] = {}
        """For each jury that has taken the sanity checks, how many it failed."""

    def get_model_keywords(self) -> dict[str, object]:
        """Return `model`, `judge`, `user_model` and their options, as keywords of `run`.

        `user_model` simulates the user in conversations. Each of the three is None if it is not
        set.
        """
        # A (model, tokenizer) tuple is returned wrapped, so that it is not mistaken for JSON data.
        models = {"model": self._model, "judge": self._judge, "user_model": self._user_model}
        return self.config.get_model_keywords() | models

    def close_applications(self) -> None:
        """Forget the open targets that a project file defines, so that the next use reloads them.

        Those are Python functions and request templates. Other targets, such as models, stay open.
        If any is dropped, the judges' sanity check results are cleared too.
        """
        if any(target.definition_file for target in self._open_targets.values()):
            self._open_targets = {
                target_key: target
                for target_key, target in self._open_targets.items()
                if not target.definition_file
            }
            self.sanity_check_failures.clear()

    def has_judge(self, project_root: Path) -> bool:
        """Return whether the options or the settings in `project_root` name a default judge."""
        return (
            bool(self._default_judge)
            or _DEFAULT_JUDGE_ROLE in load_project_settings(project_root).roles
        )

    def get_judge(self, judge_name: ModelReference, project_root: Path) -> Target:
        """Return the target of the judge `judge_name`, opening it on first use.

        `judge_name` is a model, a judge named in the `[tool.ubench]` of `project_root`, or "" for
        the default judge. Raise `UbenchError` if the default is requested and none is configured.
        """
        judge_options = {} if judge_name else self._judge_options
        model = judge_name or self._default_judge or _DEFAULT_JUDGE_ROLE
        entry = (
            load_project_settings(project_root).roles.get(model, {})
            if isinstance(model, str)
            else {}
        )
        if model == _DEFAULT_JUDGE_ROLE and not entry:
            advice = "pass --judge MODEL, set UBENCH_JUDGE, or set `judge` under [tool.ubench]"
            raise UbenchError(f"this benchmark needs a judge: {advice}")
        prepend_to_sys_path(project_root)
        model = entry.pop("model", model)
        return self._open_once(model, entry | judge_options)

    def get_user_simulator(self, project_root: Path) -> Target:
        """Return the target that simulates the user in conversations: `user_model`, or the judge.

        `project_root` locates the settings. Raise `UbenchError` if neither model is configured.
        """
        return self.get_judge(self._user_model or "", project_root)

    def get_target(
        self, level: str, project_root: Path, benchmark_model: str | None = None
    ) -> Target:
        """Return the target for a benchmark of `level` (unit, integration or acceptance).

        The model of the config takes precedence, then `benchmark_model`, which the benchmark file
        names, and then the entry for `level` in the `[tool.ubench]` of `project_root`. Without any,
        raise `MissingModelError`. For an acceptance benchmark, a model in the config must be that
        entry.
        """
        if benchmark_model and self._model is None:
            return self._open_once(benchmark_model, self._target_options)
        if self._model is not None and level != "acceptance":
            return self._open_once(self._model, self._target_options)
        level_entry = load_project_settings(project_root).roles.get(level)
        if level_entry is None:
            if level == "acceptance":
                advice = "set the production model"
            else:
                advice = "pass a model, or set one"
            raise MissingModelError(
                f"there is no model for {level} benchmarks; {advice} as `{level}` "
                f"under [tool.ubench] in {project_root / project.PYPROJECT_FILENAME}"
            )
        prepend_to_sys_path(project_root)
        level_model = level_entry.pop("model")
        if level == "acceptance":
            self._validate_production_model(level_model, level_entry)
        return self._open_once(level_model, level_entry | self._target_options)

    def _open_once(self, model: object, target_options: Mapping[str, object]) -> Target:
        """Return the target for `model` with `target_options`, opening it on first use."""
        wrapped_model = wrap_model_pair(model)
        # Two pipelines of one architecture have the same repr. The target keeps its model alive.
        object_id = id(wrapped_model) if is_transformers_object(wrapped_model) else None
        sorted_options = sorted(target_options.items())
        target_key = repr(
            (wrapped_model, object_id, find_named_model(wrapped_model), sorted_options)
        )
        if target_key not in self._open_targets:
            target = open_target(wrapped_model, **cast(TargetOptions, target_options))
            self._open_targets[target_key] = target
        return self._open_targets[target_key]

    def _validate_production_model(
        self, production_model: str, production_options: Mapping[str, object]
    ) -> None:
        """Raise `UbenchError` if the run's configuration names a model besides `production_model`.

        That is the only model on which acceptance benchmarks may run; naming none is allowed. An
        option that changes the model, such as `dtype`, must be unset or equal that in
        `production_options`.
        """
        named_entry = find_named_model(self._model)
        requested_model = named_entry.get("model", self._model)
        requested_options = named_entry | self._target_options
        if requested_model is not None and not isinstance(requested_model, str):
            requested_model = self._open_once(requested_model, {}).name
        message = f"acceptance benchmarks run only on {production_model}"
        for option_name in MODEL_IDENTITY_OPTIONS:
            allowed_values = (None, production_options.get(option_name))
            if requested_options.get(option_name) not in allowed_values:
                raise UbenchError(f"{message}, not on another {option_name}")
        if requested_model not in (None, production_model):
            raise UbenchError(f"{message}, not on {requested_model}")
