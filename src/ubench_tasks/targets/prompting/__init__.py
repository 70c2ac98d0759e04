"""Renders requests as prompt text, with a tokenizer's chat template or without one."""
