"""Makes ``lm_eval`` find our tasks and ``--model ubench``, and lets Unitxt run on Python 3.14+.

lm-eval has no plug-in mechanism for tasks, and files added to its package break an editable
install of it. So Python calls `install` when it starts: 3.15 by ``ubench_tasks.start``, and 3.14 by
``ubench_tasks.pth``. Nothing more happens until one of the modules named there is imported.
Set ``UBENCH_NO_HOOK=1`` to disable the hook.

It is imported before pytest is, which would warn of that without this marker: PYTEST_DONT_REWRITE.
"""

import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow down every start of Python
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def install() -> None:
    """Arrange for lm-eval and Unitxt to be patched on import, unless ``UBENCH_NO_HOOK`` is set.

    lm-eval gains this package's tasks, ``--model ubench`` and a hint for a missing model. Unitxt
    becomes importable on Python 3.14 and later.
    """
    if not os.environ.get("UBENCH_NO_HOOK"):
        _FINDER.register_patch("lm_eval.tasks.manager", _add_builtin_tasks)
        _FINDER.register_patch("lm_eval.models", _register_ubench_backend)
        _FINDER.register_patch("lm_eval.evaluator", _add_missing_model_hint)
        install_unitxt_patch()


def install_unitxt_patch() -> None:
    """Register the import hook that makes `unitxt.dataclass` work on Python 3.14 and later.

    It ignores ``UBENCH_NO_HOOK``, since this package's lm-eval tasks and Unitxt cards need it.
    """
    _FINDER.register_patch("unitxt.dataclass", _patch_unitxt_dataclass)


def _add_builtin_tasks(manager_module: Any) -> None:
    """Patch lm-eval's `TaskManager` in `manager_module` to find this package's tasks too.

    Raise `TypeError` if its constructor has no `include_path` or `include_defaults` parameter.
    """
    import functools
    import inspect

    from ubench_tasks.bridges import get_builtin_directory

    original_init = manager_module.TaskManager.__init__
    signature = inspect.signature(original_init)
    if not {"include_path", "include_defaults"} <= signature.parameters.keys():
        raise TypeError(
            f"TaskManager must accept `include_path` and `include_defaults`, got {signature}"
        )

    @functools.wraps(original_init)
    def init_with_builtin_tasks(*args: object, **kwargs: object) -> None:
        """Call `TaskManager.__init__` with this package's tasks prepended to `include_path`.

        If `include_defaults` is false, the arguments are passed unchanged.
        """
        bound_call = signature.bind(*args, **kwargs)
        if bound_call.arguments.get("include_defaults", True):
            include_paths = bound_call.arguments.get("include_path") or []
            if not isinstance(include_paths, list | tuple):
                include_paths = [include_paths]
            bound_call.arguments["include_path"] = [get_builtin_directory("tasks"), *include_paths]
        original_init(*bound_call.args, **bound_call.kwargs)

    manager_module.TaskManager.__init__ = init_with_builtin_tasks


def _register_ubench_backend(models_module: ModuleType) -> None:
    """Add ``--model ubench`` to lm-eval's registry, as a lazy import."""
    from lm_eval.api.registry import model_registry

    if "ubench" not in model_registry:
        model_registry.register("ubench", target="ubench_tasks.bridges.lm_eval_model:UbenchLM")


def _add_missing_model_hint(evaluator_module: Any) -> None:
    """Wrap `simple_evaluate` in lm-eval's `evaluator_module` to explain a missing ``pretrained``.

    For a ubench task under the backend "hf" or "ubench", it then exits with a usage example instead
    of a traceback.
    """
    import functools

    original_evaluate = evaluator_module.simple_evaluate

    @functools.wraps(original_evaluate)
    def evaluate_with_hint(*args: object, **kwargs: Any) -> object:
        """Call lm-eval's `simple_evaluate` with `args` and `kwargs`, and return its result.

        Exit with a usage example instead if a ubench task is run under the backend "hf" or "ubench"
        without `pretrained` in `model_args`.
        """
        tasks = kwargs.get("tasks") or ()
        ubench_tasks = [task for task in tasks if str(task).startswith("ubench")]
        lacks_model = "pretrained" not in str(kwargs.get("model_args"))
        if ubench_tasks and kwargs.get("model") in ("hf", "ubench") and lacks_model and not args:
            raise SystemExit(
                f"ubench: name the model to test: lm_eval --tasks {ubench_tasks[0]} "
                "--model ubench --model_args pretrained=ORG/NAME --apply_chat_template"
            )
        return original_evaluate(*args, **kwargs)

    evaluator_module.simple_evaluate = evaluate_with_hint


def _patch_unitxt_dataclass(dataclass_module: Any) -> None:
    """Make Unitxt 1.26 importable from Python 3.14 on (IBM/unitxt#1974).

    It looks for a class's fields under `__annotations__` in the class's namespace, where Python no
    longer puts them. And it names `dataclasses._MISSING_TYPE`, which 3.15 has removed. Only
    `dataclass_module` is changed. A test fails once Unitxt no longer needs this patch.
    """
    import dataclasses
    from annotationlib import Format, get_annotations
    from types import SimpleNamespace

    original_get_fields = dataclass_module.get_fields

    def get_fields(cls: type, namespace: dict[str, object]) -> object:
        """Call Unitxt's `get_fields` with the annotations of `cls` added to `namespace`."""
        annotations = get_annotations(cls, format=Format.FORWARDREF)
        return original_get_fields(cls, {**namespace, "__annotations__": annotations})

    dataclass_module.get_fields = get_fields
    missing_type = {"_MISSING_TYPE": type(dataclasses.MISSING)}
    dataclass_module.dataclasses = SimpleNamespace(vars(dataclasses) | missing_type)


class _PatchingFinder:
    """An import finder that delegates to the other finders, and patches a module after it runs."""

    def __init__(self) -> None:
        """Start without patches. The finder joins `sys.meta_path` when the first is registered."""
        self._patches: dict[str, Callable[[ModuleType], None]] = {}

    def register_patch(self, module_name: str, patch: Callable[[ModuleType], None]) -> None:
        """Call `patch` with the module `module_name` whenever that is imported from now on.

        It replaces any earlier patch of that module. This finder is put first in `sys.meta_path`
        unless it is already listed.
        """
        self._patches[module_name] = patch
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return the spec of `fullname` with a patching loader, or None if it has no patch."""
        # `evaluate.load` runs a copy of Unitxt's modules under names of its own.
        is_copy = fullname.startswith("evaluate_modules.") and fullname.endswith(".dataclass")
        patch = self._patches.get("unitxt.dataclass" if is_copy else fullname)
        if not patch:
            return None
        module_spec = None
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                module_spec = finder.find_spec(fullname, path, target)
                if module_spec:
                    break
        if module_spec is None or module_spec.loader is None:
            return module_spec
        loader: Any = module_spec.loader
        original_exec_module = loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            """Execute `module`, and then patch it if it is the module that was looked up.

            An exception from the patch is printed to standard error and not raised.
            """
            original_exec_module(module)
            if module.__name__ != fullname:  # one loader may serve many modules
                return
            try:
                patch(module)
            except Exception as error:  # a failed patch must leave the library working
                print(f"ubench-tasks could not patch {fullname}: {error}", file=sys.stderr)

        loader.exec_module = execute_and_patch
        return module_spec


_FINDER = _PatchingFinder()
