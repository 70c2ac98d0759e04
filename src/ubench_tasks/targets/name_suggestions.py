"""Suggests our `--model` value for a hosted model that is named in another tool's syntax."""

import re

_ALIASES_BY_PROVIDER = {
    "anthropic": ("anthropic", "claude"),
    "azure": ("azure", "azureopenai"),
    "bedrock": ("bedrock", "aws"),
    "gemini": ("gemini", "google", "googlegenai"),
    "together_ai": ("together", "togetherai"),
    "vertex_ai": ("vertex", "vertexai"),
    **{name: (name,) for name in ("cohere", "deepseek", "groq", "mistral", "openrouter", "xai")},
}
"""By LiteLLM's name of each provider."""
_PREFIXES_BY_ALIAS = {
    alias: f"litellm:{provider}/"
    for provider, aliases in _ALIASES_BY_PROVIDER.items()
    for alias in aliases
} | {"openai": "openai:", "litellm": "litellm:", "huggingface": "hf:"}
_ALIASES_BY_MODEL_FAMILY = {
    r"claude-": "anthropic",
    r"gemini-": "gemini",
    r"gpt-\d|o\d\b": "openai",
}
_HUB_PUBLISHERS = ("google", "huggingface")


def suggest_model_name(model: str) -> str | None:
    """Return the `--model` value for a hosted `model` named in another tool's syntax.

    For example, `anthropic:NAME` gives `litellm:anthropic/NAME`, and `gpt-4o` gives
    `openai:gpt-4o`. Return None for an unknown provider or model family, and for a Hugging Face
    repository such as `google/gemma`.
    """
    if prefix_match := re.fullmatch(r"([\w-]+)([:/])(.+)", model):
        prefix, separator, model_name = prefix_match.groups()
        alias = re.sub("[_-]", "", prefix.lower())
        is_hub_repository = separator == "/" and alias in _HUB_PUBLISHERS
        if is_hub_repository and not model_name.startswith("gemini-"):
            return None
        return _PREFIXES_BY_ALIAS[alias] + model_name if alias in _PREFIXES_BY_ALIAS else None
    for family_pattern, alias in _ALIASES_BY_MODEL_FAMILY.items():
        if re.match(family_pattern, model):
            return _PREFIXES_BY_ALIAS[alias] + model
    return None
