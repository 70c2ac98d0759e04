"""The strategy of `ubench tune`: trains a LoRA adapter in rounds."""

from ubench_tasks.dependencies import require_extra, require_full_install


def require_training_libraries() -> None:
    """Raise `UbenchError` unless torch and peft, which this package imports, are installed."""
    require_full_install("torch")
    require_extra("tune", "peft")
