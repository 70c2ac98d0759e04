"""Takes the light install's metadata from the package's own, so that the two cannot drift."""

import tomllib
from pathlib import Path

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement


class Light(MetadataHookInterface):
    def update(self, metadata):
        full = tomllib.loads(Path(self.root, "..", "pyproject.toml").read_text())["project"]
        metadata.update({key: full[key] for key in metadata["dynamic"]})
        heavy = self.config["leave-out"]
        metadata["dependencies"] = [
            d for d in full["dependencies"] if Requirement(d).name not in heavy
        ]
        extras = full["optional-dependencies"]
        metadata["optional-dependencies"] = {name: extras[name] for name in self.config["extras"]}
