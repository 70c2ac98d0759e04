"""Imports cases from other tools' files. Each format is converted to plain rows first."""
