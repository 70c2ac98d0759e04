"""Reads cases from files and datasets, and imports them from other tools' formats."""
