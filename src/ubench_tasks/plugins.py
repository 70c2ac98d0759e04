"""Loads the checks, targets and suites that packages register as entry points."""

from collections.abc import Iterator, MutableMapping
from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, distribution, entry_points

from ubench_tasks.errors import UbenchError, describe_exception


@cache
def _get_built_in_entry_points() -> EntryPoints:
    """Return the entry points of ubench-tasks itself."""
    return distribution("ubench-tasks").entry_points


class Registry[Plugin](MutableMapping[str, Plugin]):
    """The plugins of the entry point `group` by name, each imported on first use.

    A plugin must be a subclass or an instance of `base_class`. Built-in entry points take
    precedence, so no package can replace one, and using one needs no scan of all packages.
    """

    def __init__(self, group: str, base_class: type) -> None:
        """Create a registry of the entry point `group`, whose plugins derive from `base_class`."""
        self._group = group
        self._base_class = base_class
        self._loaded_plugins: dict[str, Plugin] = {}

    def _find_entry_point(self, plugin_name: str) -> EntryPoint:
        """Return the entry point `plugin_name`, preferring a built-in one to other packages'.

        Raise `KeyError` if there is none, and `UbenchError` if two packages register different
        ones.
        """
        candidates = _get_built_in_entry_points().select(group=self._group, name=plugin_name)
        if not candidates:
            candidates = entry_points(group=self._group, name=plugin_name)
        import_paths = sorted({entry_point.value for entry_point in candidates})
        if len(import_paths) > 1:
            raise UbenchError(
                f"{' and '.join(import_paths)} are both registered as {plugin_name!r} "
                f"in {self._group}"
            )
        return candidates[plugin_name]

    def _load_plugin(self, plugin_name: str) -> Plugin:
        """Import and return the plugin `plugin_name`.

        Raise `UbenchError` if the import fails, or if the plugin does not derive from the base
        class.
        """
        entry_point = self._find_entry_point(plugin_name)
        try:
            plugin: Plugin = entry_point.load()
        except Exception as error:
            raise UbenchError(
                f"cannot load {entry_point.value}: {describe_exception(error)}"
            ) from error
        plugin_class = plugin if isinstance(plugin, type) else type(plugin)
        if not issubclass(plugin_class, self._base_class):
            raise UbenchError(
                f"{entry_point.value}, in {self._group}, must be a {self._base_class.__name__}, "
                f"got {plugin_class.__name__}"
            )
        return plugin

    def __getitem__(self, plugin_name: str) -> Plugin:
        """Return the plugin `plugin_name`, importing it once; raise `KeyError` if it is unknown."""
        if plugin_name not in self._loaded_plugins:
            self._loaded_plugins[plugin_name] = self._load_plugin(plugin_name)
        return self._loaded_plugins[plugin_name]

    def __setitem__(self, plugin_name: str, plugin: Plugin) -> None:
        """Register `plugin` as `plugin_name` in this process, overriding any entry point."""
        self._loaded_plugins[plugin_name] = plugin

    def __delitem__(self, plugin_name: str) -> None:
        """Drop the loaded or assigned plugin `plugin_name`. An entry point stays available.

        Raise `KeyError` if it has been neither loaded nor assigned.
        """
        del self._loaded_plugins[plugin_name]

    def list_built_in_names(self) -> list[str]:
        """Return the names of the plugins that ubench-tasks itself registers in this group."""
        built_in_entry_points = _get_built_in_entry_points().select(group=self._group)
        return [entry_point.name for entry_point in built_in_entry_points]

    def __iter__(self) -> Iterator[str]:
        """Iterate over the plugin names: built-in, then installed, then assigned. Imports none."""
        installed_names = sorted(entry_points(group=self._group).names)
        return iter(
            dict.fromkeys([*self.list_built_in_names(), *installed_names, *self._loaded_plugins])
        )

    def __len__(self) -> int:
        """Return the number of built-in, installed and assigned plugins."""
        return sum(1 for _ in self)
