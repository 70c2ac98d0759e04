"""Edits of users' JSON, YAML, CSV and text files that change no byte outside the edited values."""
