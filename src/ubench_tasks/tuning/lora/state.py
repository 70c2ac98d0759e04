"""The output directory of `ubench tune`: its state, its checkpoints and the final adapter."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import replace_atomically
from ubench_tasks.json_keys import JsonKey
from ubench_tasks.records import Verdict
from ubench_tasks.records.serialization import JsonObject, deserialize, serialize
from ubench_tasks.tuning.state import StateFile


@dataclass
class TrainingRound:
    """One epoch of training and the validation run after it. Round 0 is the base model."""

    number: Annotated[int, JsonKey("number")]
    case_count: Annotated[int, JsonKey("cases")]
    step_count: Annotated[int, JsonKey("steps")]
    mean_loss: Annotated[float | None, JsonKey("loss")]
    score: Annotated[float, JsonKey("score")]
    verdict: Annotated[Verdict, JsonKey("verdict")]
    run_id: Annotated[str, JsonKey("run_id")]
    training_seconds: Annotated[float, JsonKey("training_seconds")]
    seconds_per_reply: Annotated[float, JsonKey("seconds_a_reply")]
    failure_rates: Annotated[dict[str, dict[str, float]], JsonKey("failing")]
    """By benchmark, and then by scenario."""
    cluster_scores: Annotated[list[float], JsonKey("merits")]
    """The sum of the scores in each cluster of validation cases."""
    synthetic_rows: Annotated[dict[str, list[JsonObject]], JsonKey("taught")] = field(
        default_factory=dict
    )
    """By benchmark, the cases that the teacher wrote for this round."""
    case_losses: Annotated[dict[str, float], JsonKey("losses")] = field(default_factory=dict)
    """The loss of each case that this round sampled, by `TrainingCase.key`."""


@dataclass
class CurvePoint:
    """A point of the learning curve: the validation score after training on `case_count` cases."""

    case_count: Annotated[int, JsonKey("cases")]
    score: Annotated[float, JsonKey("score")]
    cluster_scores: Annotated[list[float], JsonKey("merits")]


class TrainingState:
    """The finished `rounds` and `learning_curves` of a job, and the checkpoints beside them."""

    def __init__(self, state_file: StateFile) -> None:
        """Load the finished training `rounds` and `learning_curves` from `state_file`.

        Both are empty for a new job. Raise `UbenchError` if the stored data is malformed.
        """
        self._state_file = state_file
        try:
            stored_rounds = state_file.data.get("rounds", [])
            self.rounds = [deserialize(TrainingRound, round_json) for round_json in stored_rounds]
            self.learning_curves = {
                round_number: [deserialize(CurvePoint, point_json) for point_json in points]
                for round_number, points in state_file.data.get("curves", {}).items()
            }
            """By the number, as a string, of the round that the curve ends with."""
        except (TypeError, AttributeError) as error:
            message = f"invalid state of `ubench tune`: {error}"
            raise UbenchError(message, state_file.path) from None

    def save(self) -> None:
        """Write the rounds and the learning curves to the state file."""
        self._state_file.data["rounds"] = serialize(self.rounds)
        self._state_file.data["curves"] = serialize(self.learning_curves)
        self._state_file.save()

    def upgrade_ungated_verdicts(self) -> None:
        """Change the verdict "pass" to "measured" in every round, for a job without gates.

        Earlier versions stored "pass" for such a round.
        """
        for training_round in self.rounds:
            if training_round.verdict == "pass":
                training_round.verdict = "measured"

    def get_checkpoint_directory(self, round_number: int) -> Path:
        """Return the directory of the adapter after round `round_number`."""
        return self._state_file.output_directory / f"round-{round_number}"

    def publish_adapter(self, round_number: int) -> None:
        """Copy the adapter files of training round `round_number` into the job's output directory.

        Each atomically replaces any file of the same name.
        """
        for source_path in self.get_checkpoint_directory(round_number).iterdir():
            destination_path = self._state_file.output_directory / source_path.name
            with (
                source_path.open("rb") as source_file,
                replace_atomically(destination_path) as output_file,
            ):
                shutil.copyfileobj(source_file, output_file)
