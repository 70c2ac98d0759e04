"""The target for a transformers model in a directory or on the Hugging Face hub."""

import json
from collections.abc import Collection, Sequence
from copy import replace
from datetime import date
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ubench_tasks.config.options import TargetOptions
from ubench_tasks.dependencies import require_full_install
from ubench_tasks.errors import UbenchError, format_unknown_choice
from ubench_tasks.records import Message, Reply, Request
from ubench_tasks.targets.base import Identity
from ubench_tasks.targets.cache import open_cache
from ubench_tasks.targets.file_stamps import read_file_stamps
from ubench_tasks.targets.local.code_identity import get_code_files
from ubench_tasks.targets.local.engine_target import EngineTarget
from ubench_tasks.targets.local.loader import load_model, load_tokenizer
from ubench_tasks.targets.local.model_files import find_model_files
from ubench_tasks.targets.local.reasoning import ReasoningOptions

if TYPE_CHECKING:
    from ubench_tasks.engine import Engine

DTYPES = ("float32", "bfloat16", "float16", "auto")
_SELF_CHECK_REQUEST = Request((Message("engine", "self-check"),), 0)
"""The key under which the reply cache stores the result of the engine's self-check."""


@cache
def get_library_versions() -> dict[str, str]:
    """Return the installed version of each library that can change a local model's replies."""
    return {name: version(name) for name in ("torch", "transformers", "peft", "tokenizers")}


class LocalTarget(EngineTarget):
    """Loads a saved model when a reply is first needed, and again if its files have changed."""

    capabilities = replace(EngineTarget.capabilities, is_application=False)
    accepts: Collection[str] = ("weights", "adapter", "ray", "reasoning")

    def __init__(self, name: str, options: TargetOptions) -> None:
        """Locate or download the model `name`, a directory or hub id, without loading it.

        `options` selects the adapter, revision, dtype, device and reasoning. Raise `UbenchError`
        for an unknown dtype or missing files.
        """
        require_full_install("torch")
        adapter_name = options.get("adapter")
        super().__init__(
            model=None,
            tokenizer=None,
            name=f"{name}+{adapter_name}" if adapter_name else name,
            owns_model=True,
            reasoning=ReasoningOptions(options.get("reasoning"), options.get("reasoning_tokens")),
        )
        self._dtype = options.get("dtype") or "float32"
        if self._dtype not in DTYPES:
            raise UbenchError(format_unknown_choice("dtype", self._dtype, DTYPES))
        self._device = options.get("device")
        self.files = find_model_files(name, adapter_name, options.get("revision"))
        self._loaded_stamps: object = None

    def identity(self) -> Identity:
        """Return the reply cache's identity: the settings and files that determine the replies.

        It covers the library versions, dtype, device, reasoning options, model files and this
        package's relevant source files, and today's date if the chat template writes it.
        """
        model_files = self.files.list_by_role()
        settings = get_library_versions() | {"dtype": self._dtype, "device": self._device or "auto"}
        if any(self.reasoning):
            effort, token_budget = self.reasoning
            settings["reasoning"] = f"ReasoningOptions(effort={effort!r}, tokens={token_budget!r})"
        if any(map(_has_dated_template, model_files.values())):
            settings["date"] = date.today().isoformat()
        return Identity(settings, model_files | get_code_files())

    def count_prompt_tokens(self, requests: Sequence[Request]) -> int:
        """Return the total token count of the prompts of `requests`, loading only the tokenizer."""
        self._refresh_tokenizer()
        return sum(len(token_ids) for token_ids, _ in self.tokenize_prompts(requests))

    def load(self) -> None:
        """Load the tokenizer and the model, unless they are loaded from the current files."""
        self._refresh_tokenizer()
        if self._model is None:
            self._model = load_model(
                self.files, self._dtype, self._device, self.capabilities.is_nli_model
            )

    def _get_engine(self) -> Engine:
        """Return the inference engine for the loaded model, creating it on first use.

        The engine's self-check, which tests which fast paths the model supports, is read from the
        on-disk reply cache, or else run and saved there.
        """
        from ubench_tasks.engine.model_support import MODEL_SUPPORT_CACHE, ModelSupport

        if self._cached_engine:
            return self._cached_engine
        base_model = self._model.get_base_model() if self.files.adapter_directory else self._model
        with open_cache(self.identity()) as reply_cache:
            cached_check = reply_cache.get_reply(_SELF_CHECK_REQUEST)
            if cached_check:
                MODEL_SUPPORT_CACHE[base_model] = ModelSupport(*json.loads(cached_check.text))
            engine = super()._get_engine()
            if not cached_check and base_model in MODEL_SUPPORT_CACHE:
                support_json = json.dumps(MODEL_SUPPORT_CACHE[base_model])
                reply_cache.save_reply(_SELF_CHECK_REQUEST, Reply(support_json))
        return engine

    def take_model(self) -> tuple[Any, Any]:
        """Return the model and tokenizer for the caller to modify. This target reloads its own."""
        if self._cached_engine:  # the engine has prepacked the weights, so they cannot be trained
            self._model = None
            self._cached_engine = None
        self.load()
        model = self._model
        self._model = None
        return model, self._tokenizer

    def _refresh_tokenizer(self) -> None:
        """Load the tokenizer and discard the model, if the files changed since the last load."""
        current_stamps = read_file_stamps(self.files.list_by_role())
        if current_stamps != self._loaded_stamps:
            self._tokenizer = load_tokenizer(self.files)
            self._model = None
            self._cached_engine = None
            self._loaded_stamps = current_stamps


def _has_dated_template(file_path: Path) -> bool:
    """Return whether `file_path` contains a chat template that writes today's date."""
    is_template_file = file_path.suffix == ".jinja" or file_path.name.startswith(
        ("chat_template", "tokenizer_config")
    )
    return is_template_file and b"strftime_now" in file_path.read_bytes()
