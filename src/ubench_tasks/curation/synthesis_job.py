"""Runs `ubench synth`: masks the inputs, writes the output file, and resumes an earlier job."""

import json
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import yaml

from ubench_tasks.benchmarks import discovery
from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.curation.pii_masking import mask_json_data
from ubench_tasks.curation.recipe import Recipe, load_recipe
from ubench_tasks.curation.synthesis import CaseSynthesizer
from ubench_tasks.data.columns import ColumnResolver
from ubench_tasks.data.loader import parse_rows, read_cases
from ubench_tasks.data.readers import read_rows
from ubench_tasks.errors import UbenchError
from ubench_tasks.files.disk import (
    MAX_DATA_BYTES,
    append_json_lines,
    format_json_lines,
    read_json,
    read_text,
    write_text,
)
from ubench_tasks.records import Case
from ubench_tasks.records.serialization import serialize_case_row
from ubench_tasks.targets import Target
from ubench_tasks.targets.generation_client import GenerationClient

_MANIFEST_FORMAT = 1


@dataclass(frozen=True)
class SynthesisInputs:
    """What a teacher is shown. The contents of `logs_path` and `examples_path` are masked."""

    benchmark: Benchmark
    recipe: Recipe
    examples: Sequence[Case]
    log_messages: Sequence[str] | None
    logs_path: Path | None
    examples_path: Path | None

    def format_preview(self) -> str:
        """Return the log messages and user-supplied examples as JSON Lines, for a dry run.

        Their personal data is already masked. If there are none, return the generation spec as
        YAML.
        """
        masked_values = list(self.log_messages or ())
        if self.examples_path:
            for case in self.examples:
                masked_values += filter(None, [case.question, case.answer])
        if masked_values:
            return format_json_lines(masked_values)
        return yaml.safe_dump(self.recipe.model_dump(), sort_keys=False)


def load_synthesis_inputs(
    benchmark: Benchmark, logs_path: Path | None, examples_path: Path | None
) -> SynthesisInputs:
    """Load what a teacher model is shown: the generation spec, examples and log messages.

    Personal data is masked in the files at `logs_path` and `examples_path`. Without
    `examples_path`, the examples are those of `benchmark`.
    """
    recipe = load_recipe(benchmark)
    log_messages = None
    if logs_path:
        log_messages = [case.question for case in _read_masked_cases(logs_path, benchmark, recipe)]
    if examples_path:
        examples = _read_masked_cases(examples_path, benchmark, recipe)
    else:
        examples = [*benchmark.examples, *benchmark.candidate_examples]
    return SynthesisInputs(benchmark, recipe, examples, log_messages, logs_path, examples_path)


def _read_masked_cases(path: Path, benchmark: Benchmark, recipe: Recipe) -> list[Case]:
    """Return the user messages in the log at `path` as cases, with personal data masked.

    Questions and answers are masked, except for the labels of `benchmark`, the entity words of the
    generation spec `recipe` and the words of built-in cases. Raise `UbenchError` for an invalid row
    or an empty file.
    """
    logged_cases = parse_rows(read_rows(path, ColumnResolver(is_log=True))).require_cases(path)
    user_cases = [case for case in logged_cases if case.fields.get("role", "user") == "user"]
    # The built-in cases contain no personal names, so their words form an allowlist.
    allowed_texts = [
        case.question for builtin in discovery.load_built_in_benchmarks() for case in builtin.cases
    ]
    allowed_texts += [word for slot in recipe.slots.values() for word in slot.words]
    allowed_texts += benchmark.labels
    raw_pairs = [[case.question, case.answer] for case in user_cases]
    masked_pairs = mask_json_data(raw_pairs, allowed_texts)
    return [
        replace(case, question=question, answer=answer)
        for case, (question, answer) in zip(user_cases, masked_pairs, strict=True)
    ]


class SynthesisSummary(NamedTuple):
    """The number of cases in the output file, and of rejected drafts by reason."""

    case_count: int
    rejection_counts: Counter[str]


class SynthesisJob:
    """Writes synthetic cases to `output_path`, beside a manifest that identifies the job."""

    def __init__(
        self,
        inputs: SynthesisInputs,
        teacher: Target,
        output_path: Path,
        *,
        seed: int,
        send_masked: bool,
    ) -> None:
        """Prepare to have `teacher` generate cases from `inputs` into `output_path`.

        `seed` seeds the random choices. Raise `UbenchError` if masked logs or examples would reach
        a remote teacher without `send_masked`.
        """
        has_masked_data = inputs.logs_path or inputs.examples_path
        if has_masked_data and teacher.capabilities.is_remote and not send_masked:
            advice = "review the output of --dry-run, and then give --send-masked"
            raise UbenchError(f"masking can miss a name, and this teacher is remote; {advice}")
        self._inputs = inputs
        self._teacher = teacher
        self._output_path = output_path
        self._seed = seed
        self._manifest_path = output_path.with_name(f"{output_path.name}.recipe.json")
        self._manifest = {
            "format": _MANIFEST_FORMAT,
            "benchmark": inputs.benchmark.name,
            "teacher": teacher.name,
            "seed": seed,
            "recipe": inputs.recipe.model_dump(),
            "logs": str(inputs.logs_path or ""),
            "examples": str(inputs.examples_path or ""),
        }

    def can_resume(self) -> bool:
        """Return whether the output file exists and is from a job with the same settings.

        The settings are the benchmark, teacher model, seed, generation spec and input paths, as
        stored in the manifest beside it. Without a manifest, return False.
        """
        if not (self._output_path.exists() and self._manifest_path.exists()):
            return False
        return bool(read_json(self._manifest_path) == self._manifest)

    def generate_cases(
        self, target_count: int, *, resume: bool, on_progress: Callable[[int], None]
    ) -> SynthesisSummary:
        """Write synthetic cases to the output file until it has `target_count` or no new ones come.

        With `resume`, the file must exist, and its cases count; otherwise an existing file is
        replaced at the end, if any case was generated. A manifest of the settings is written beside
        it. `on_progress` receives each new total. Return the total and the rejection counts.
        """
        output_path = self._output_path
        resumed_cases = read_cases(output_path) if resume and output_path.stat().st_size else ()
        # A file that will be replaced stays intact until all new cases have been generated.
        is_replacing = output_path.exists() and not resumed_cases
        if is_replacing:
            working_path = output_path.with_name(f"{output_path.name}.{os.getpid()}.partial")
        else:
            working_path = output_path
            self._write_manifest()

        inputs = self._inputs
        synthesizer = CaseSynthesizer(
            inputs.benchmark,
            inputs.recipe,
            self._teacher,
            GenerationClient(cache=False),
            inputs.examples,
        )
        for case in resumed_cases:
            synthesizer.add_resumed_case(case)
        case_count = len(resumed_cases)
        last_round = max((case.fields.get("round", 0) for case in resumed_cases), default=-1)
        for new_cases in synthesizer.iter_rounds(
            target_count - case_count, self._seed, last_round + 1, inputs.log_messages
        ):
            if new_cases:
                append_json_lines(working_path, map(serialize_case_row, new_cases))
                case_count += len(new_cases)
                on_progress(case_count)

        if is_replacing and case_count:
            self._manifest_path.unlink(missing_ok=True)
            write_text(output_path, read_text(working_path, MAX_DATA_BYTES))
            self._write_manifest()
            working_path.unlink()
        return SynthesisSummary(case_count, synthesizer.rejection_counts)

    def _write_manifest(self) -> None:
        """Write the settings of this job as JSON beside the output file, for resuming it."""
        write_text(self._manifest_path, json.dumps(self._manifest, indent=1) + "\n")
