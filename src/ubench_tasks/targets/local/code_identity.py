"""Lists the source files that determine a local model's replies, for the reply cache's key."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

REPLY_MODULES = (
    "ubench_tasks.config.options",  # the default reasoning budget
    "ubench_tasks.engine",
    "ubench_tasks.files.tool_definitions",
    "ubench_tasks.parsing.argument_values",
    "ubench_tasks.parsing.call_formats",
    "ubench_tasks.parsing.json_values",
    "ubench_tasks.parsing.normalization",
    "ubench_tasks.parsing.reasoning",
    "ubench_tasks.parsing.sentences",
    "ubench_tasks.parsing.tool_calls",
    "ubench_tasks.records.chat",
    "ubench_tasks.records.content",
    "ubench_tasks.records.message",
    "ubench_tasks.records.values",
    "ubench_tasks.targets.local",
    "ubench_tasks.targets.prompting",
)
"""The modules and packages that build the prompt, decode, and parse the output."""


@cache
def get_code_files() -> dict[str, Path]:
    """Return this package's source files that can affect a local model's replies.

    They are those of `REPLY_MODULES`, keyed `code/RELATIVE_PATH`, to be hashed into the reply
    cache's key. The result is cached.
    """
    package_directory = Path(__file__).parents[2]
    return {
        f"code/{source_path.relative_to(package_directory).as_posix()}": source_path
        for module_name in REPLY_MODULES
        for source_path in find_source_files(module_name)
    }


def find_source_files(module_name: str) -> list[Path]:
    """Return the file of the module `module_name`, or all files of that package, unimported.

    Raise `ModuleNotFoundError` if it does not exist, so a moved module cannot drop out of the key.
    """
    module_spec = find_spec(module_name)
    if module_spec is None or module_spec.origin is None:
        raise ModuleNotFoundError(f"cannot hash the source of {module_name}", name=module_name)
    source_path = Path(module_spec.origin)
    if module_spec.submodule_search_locations is None:
        return [source_path]
    return sorted(source_path.parent.rglob("*.py"))
