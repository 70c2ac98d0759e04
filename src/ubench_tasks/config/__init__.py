"""The options of a run, their validated form, and the settings in `pyproject.toml`."""
