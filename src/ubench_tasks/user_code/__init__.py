"""Imports and runs the user's Python code: isolation, exit guards and tracking of its files."""
