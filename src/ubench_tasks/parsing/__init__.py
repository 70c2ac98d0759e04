"""Parsers for model output: JSON, numbers, reasoning, refusals and tool calls.

All text normalization that checks apply is defined here.
"""
