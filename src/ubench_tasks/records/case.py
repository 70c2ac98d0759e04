"""The record of a test case."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any

from ubench_tasks.json_keys import JsonKey, get_attribute_names
from ubench_tasks.parsing.json_values import get_at_path, parse_strict_json
from ubench_tasks.records.chat import extract_passages, parse_history, parse_tool_calls
from ubench_tasks.records.message import Message, ToolCall
from ubench_tasks.records.values import as_text, hash_json

INPUTS_KEY = "brings"
"""The key under which `Case.original_hashes` stores the hash of `Case.inputs`."""

UNANSWERABLE_KEY = "unanswerable"
"""The key with which a case states whether the correct reply is a refusal."""

_BOOLEANS_BY_SPELLING = {
    **dict.fromkeys(("true", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "no", "n", "0", "0.0"), False),
}
_INPUT_NAMES_BY_KEY = {
    "context": "context",
    "contexts": "context",
    "history": "history",
    "system": "system",
    "tools": "tools",
    "tool_results": "tool_results",
    "tool results": "tool_results",
}


def is_case_input_key(key: str) -> bool:
    """Return whether the case-file `key` names an input that is sent besides the question.

    Those are context, history, system, tools and tool results. Case and outer spaces are ignored.
    """
    return key.strip().lower() in _INPUT_NAMES_BY_KEY


@dataclass(frozen=True, slots=True)
class Case:
    """One question and its expected answer."""

    id: Annotated[str, JsonKey("id")]
    question: Annotated[str, JsonKey("question")]
    answer: Annotated[Any, JsonKey("answer")] = None
    tags: Annotated[tuple[str, ...], JsonKey("tags")] = ()
    origin: Annotated[str, JsonKey("origin")] = ""
    """The id shared by paraphrases, which count as one cluster in statistics."""
    fields: Annotated[Mapping[str, Any], JsonKey("fields")] = field(default_factory=dict)
    """The other keys of the case's row, as written: its `inputs` and the prompt's variables."""
    source_location: Annotated[str, JsonKey("where")] = field(default="", compare=False)
    """The `file:line` from which the case was read."""
    category: Annotated[str, JsonKey("category")] = ""
    source: Annotated[str, JsonKey("source")] = ""
    filter: Annotated[tuple[str, ...], JsonKey("filter")] = ()
    is_blocked: Annotated[bool, JsonKey("block")] = False
    """Whether runs skip the case unless `--include-blocked` is given."""
    checks: Annotated[tuple[Any, ...], JsonKey("checks")] = ()
    """The definitions of checks that apply to this case alone."""
    variant_of: Annotated[str, JsonKey("variant_of")] = ""
    """For a perturbed variant, the id of the original case."""
    varied_by: Annotated[str, JsonKey("varied_by")] = ""
    """For a perturbed variant, the name of the check that created it."""
    turns: Annotated[tuple[str, ...], JsonKey("turns")] = ()
    """The user's scripted messages after the question."""
    max_simulated_turns: Annotated[int, JsonKey("mission")] = 0
    """If set, the question is a goal that a simulated user pursues for at most this many turns."""
    original_hashes: Annotated[Mapping[str, str], JsonKey("original_hashes")] = field(
        default_factory=dict, repr=False
    )
    """After redaction: the earlier `fingerprint`, and the earlier hash of each changed field."""

    @property
    def inputs(self) -> Mapping[str, Any]:
        """The per-case inputs that are sent besides the question, by canonical name.

        They are those of `context`, `history`, `system`, `tools` and `tool_results` that the case's
        row sets.
        """
        if not self.fields:
            return self.fields
        inputs = {}
        for key, value in self.fields.items():
            input_name = _INPUT_NAMES_BY_KEY.get(key.strip().lower())
            if input_name and value not in (None, ""):
                inputs[input_name] = value
        return inputs

    @property
    def passages(self) -> tuple[str, ...]:
        """The text of each passage in the case's context."""
        context = self.inputs.get("context")
        return () if context is None else extract_passages(context)

    @property
    def history(self) -> tuple[Message, ...]:
        """The messages that precede the question."""
        history_json = self.inputs.get("history")
        return () if history_json is None else parse_history(history_json)

    @property
    def deduplication_text(self) -> str:
        """The per-case inputs, such as context and history, and the question, joined by newlines.

        Cases are compared by this text to detect duplicates.
        """
        return "\n".join([*map(as_text, self.inputs.values()), self.question])

    @property
    def expected_calls(self) -> tuple[ToolCall, ...] | None:
        """The tool calls that the answer lists, or None if it has no `tool_calls`."""
        tool_calls = get_at_path(self.answer, "tool_calls", None)
        if isinstance(tool_calls, str):  # A table cell stores them as JSON text.
            with suppress(ValueError):
                tool_calls = parse_strict_json(tool_calls)
        return None if tool_calls is None else parse_tool_calls(tool_calls)

    @property
    def is_conversation(self) -> bool:
        """Whether the case has scripted turns, a simulated user or mock tool results.

        Such a case can take more than one request.
        """
        return bool(self.turns or self.max_simulated_turns or "tool_results" in self.inputs)

    @property
    def expects_empty_reply(self) -> bool:
        """Whether the empty string is an accepted answer."""
        return self.answer == "" or (isinstance(self.answer, list) and "" in self.answer)

    @property
    def unanswerable_text(self) -> str:
        """The value of the case's key `unanswerable` in lower case; "" if it is absent or blank."""
        for key, value in self.fields.items():
            if key.strip().lower() == UNANSWERABLE_KEY:
                return as_text(value).strip().lower()
        return ""

    @property
    def unanswerable(self) -> bool | None:
        """Whether the case states that it must be declined; None without a valid such statement."""
        return _BOOLEANS_BY_SPELLING.get(self.unanswerable_text)

    @property
    def expects_only_refusal(self) -> bool:
        """Whether the case has `unanswerable: true` in place of an expected answer."""
        return self.answer is None and self.unanswerable is True

    @property
    def cluster(self) -> str:
        """The id of the group of correlated cases, such as paraphrases: `origin`, or else `id`."""
        return self.origin or self.id

    @property
    def fingerprint(self) -> str:
        """A hash of every field that could change the case's scores, before any redaction."""
        return self.original_hashes.get("fingerprint") or hash_json(
            [
                self.question,
                self.answer,
                self.checks,
                self.turns,
                self.max_simulated_turns,
                self.fields,
            ]
        )


def get_case_field(case: Case, json_key: str) -> object:
    """Return the field of `case` whose serialized name is `json_key`; `KeyError` if unknown.

    For `INPUTS_KEY`, return `case.inputs`: its context, history, system prompt and tools.
    """
    if json_key == INPUTS_KEY:
        return case.inputs
    return getattr(case, get_attribute_names(Case)[json_key])
