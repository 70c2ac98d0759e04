"""Targets that are reached over HTTP: hosted models, model servers and applications."""
