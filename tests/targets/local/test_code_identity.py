"""The reply cache's key for a local model covers every module that determines a reply."""

import ast
from importlib.util import find_spec
from pathlib import Path

import pytest

import ubench_tasks
from ubench_tasks.targets.local.code_identity import find_source_files, get_code_files

PACKAGE_DIRECTORY = Path(ubench_tasks.__file__).parent
REPLY_NEUTRAL_MODULES = {
    "ubench_tasks.dependencies",
    "ubench_tasks.errors",
    "ubench_tasks.files.disk",
    "ubench_tasks.files.download_errors",
    "ubench_tasks.files.json_schemas",
    "ubench_tasks.files.validation",
    "ubench_tasks.formatting",
    "ubench_tasks.json_keys",
    "ubench_tasks.records.evidence",
    "ubench_tasks.redaction",
    "ubench_tasks.targets.base",
    "ubench_tasks.targets.cache",
    "ubench_tasks.targets.file_stamps",
}
"""The modules that hashed code imports from, and that cannot change a cached reply."""


def find_defining_module(module_name, imported_name):
    """Return the module that defines `imported_name`, following re-exports of `module_name`."""
    module_spec = find_spec(module_name)
    if module_spec.submodule_search_locations is None:
        return module_name
    for source_module, exported_name in iter_imports(Path(module_spec.origin)):
        if exported_name == imported_name and source_module != module_name:
            return find_defining_module(source_module, imported_name)
    submodule_name = f"{module_name}.{imported_name}"
    return submodule_name if find_spec(submodule_name) else module_name


def iter_imports(source_path):
    """Yield the module and name of each import of this package in `source_path`, also lazy ones."""
    for node in ast.walk(ast.parse(source_path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ubench_tasks"):
            for alias in node.names:
                yield node.module, alias.name


def test_code_files_import_only_hashed_or_reply_neutral_modules():
    hashed_paths = set(get_code_files().values())
    imported_modules = {
        find_defining_module(module_name, imported_name)
        for source_path in hashed_paths
        for module_name, imported_name in iter_imports(source_path)
    }
    unhashed_modules = {
        module_name
        for module_name in imported_modules
        if Path(find_spec(module_name).origin) not in hashed_paths
    }
    # Add a module that appears here to `REPLY_MODULES`, unless it cannot change a reply.
    assert sorted(unhashed_modules - REPLY_NEUTRAL_MODULES) == []


@pytest.mark.parametrize("package_path", ["engine", "targets/local", "targets/prompting"])
def test_code_files_include_every_module_of_package(package_path):
    package_files = set((PACKAGE_DIRECTORY / package_path).rglob("*.py"))
    assert len(package_files) > 1
    assert package_files <= set(get_code_files().values())


def test_find_source_files_rejects_missing_module():
    with pytest.raises(ModuleNotFoundError, match=r"ubench_tasks\.parsing\.moved"):
        find_source_files("ubench_tasks.parsing.moved")
