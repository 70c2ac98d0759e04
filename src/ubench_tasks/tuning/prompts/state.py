"""The contents of `optimize.json`.

A search is seeded and every score is stored, so after an interruption the search replays its
earlier steps without a call.
"""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from ubench_tasks.benchmarks.editing import EditablePrompt, serialize_example
from ubench_tasks.data.loader import build_cases
from ubench_tasks.json_keys import JsonKey
from ubench_tasks.records.serialization import JsonObject, deserialize, serialize
from ubench_tasks.tuning.state import StateFile


class CaseTrial(NamedTuple):
    """The outcome of one case under one prompt. It is stored as an array, in this order."""

    score: float
    reply_text: str
    failure_reasons: str


@dataclass(frozen=True)
class CandidateSummary:
    """One prompt that the search evaluated. Number 0 is the benchmark's own."""

    number: Annotated[int, JsonKey("number")]
    description: Annotated[str, JsonKey("how")]
    example_count: Annotated[int, JsonKey("examples")]
    case_count: Annotated[int, JsonKey("cases")]
    score: Annotated[float, JsonKey("score")]


@dataclass(frozen=True)
class SearchSummary:
    """What a finished search did."""

    stop_reason: str
    candidates: Sequence[CandidateSummary]
    best_number: int


class SearchState:
    """Typed access to the keys of `state_file`. A key is absent until it is first needed."""

    def __init__(self, state_file: StateFile) -> None:
        """Wrap `state_file`, a prompt search's checkpoint, whose data is changed in place."""
        self._state_file = state_file
        self._data = state_file.data

    def save(self) -> None:
        """Write the prompt search's progress to its JSON state file, from which it can resume."""
        self._state_file.save()

    @property
    def trials(self) -> dict[str, dict[str, CaseTrial | list[Any]]]:
        """The stored outcome of each error-free case, by prompt hash and then by case id.

        Changes to this dictionary are saved with the state. Outcomes that were loaded from the file
        are lists.
        """
        trials: dict[str, dict[str, CaseTrial | list[Any]]] = self._data.setdefault("trials", {})
        return trials

    @property
    def rewrites(self) -> dict[str, str]:
        """The teacher model's rewritten system prompts, by the hash of the request for each.

        Changes to this dictionary are saved with the state.
        """
        rewrites: dict[str, str] = self._data.setdefault("rewrites", {})
        return rewrites

    @property
    def call_count(self) -> int:
        """The number of model calls that the prompt search has made, including before a resume."""
        return int(self._data.get("calls", 0))

    def add_calls(self, call_count: int) -> None:
        """Add `call_count` to the number of model calls made, without saving the file."""
        self._data["calls"] = self.call_count + call_count

    @property
    def is_finished(self) -> bool:
        """Whether the search has ended and stored its best prompt."""
        return "winner" in self._data

    def save_result(self, summary: SearchSummary, best_prompt: EditablePrompt) -> None:
        """Write the prompt search's `summary` and `best_prompt` to its state file.

        That marks the search as finished.
        """
        self._data["stopped"] = summary.stop_reason
        self._data["rounds"] = serialize(summary.candidates)
        self._data["best"] = summary.best_number
        self._data["winner"] = _serialize_prompt(best_prompt)
        self.save()

    def load_summary(self) -> SearchSummary:
        """Return the stored stop reason, the prompts tried and the index of the best one.

        The search must be finished.
        """
        candidates = [deserialize(CandidateSummary, item) for item in self._data["rounds"]]
        return SearchSummary(self._data["stopped"], candidates, self._data["best"])

    def load_best_prompt(self, original_prompt: EditablePrompt) -> EditablePrompt:
        """Return `original_prompt` with the best system prompt and few-shot examples found.

        They are read from the saved state of the search, which must be finished.
        """
        prompt_json = self._data["winner"]
        if prompt_json == _serialize_prompt(original_prompt):
            return original_prompt
        examples = build_cases((row, str(self._state_file.path)) for row in prompt_json["examples"])
        return replace(original_prompt, system=prompt_json["system"], examples=examples)

    @property
    def reference_run_id(self) -> str | None:
        """The id of the best prompt's test run that later ones are compared with, or None."""
        run_id: str | None = self._data.get("runs", {}).get("after")
        return run_id

    def save_reference_run(self, run_id: str) -> None:
        """Save `run_id` as the best prompt's test run that later ones are compared with."""
        self._data.setdefault("runs", {})["after"] = run_id
        self.save()


def _serialize_prompt(prompt: EditablePrompt) -> JsonObject:
    """Return the `system` prompt and the few-shot `examples` of `prompt` as a JSON object."""
    return {"system": prompt.system, "examples": list(map(serialize_example, prompt.examples))}
