"""Loads a Litmus template as a benchmark."""

import re
from pathlib import Path

from ubench_tasks.benchmarks.benchmark import Benchmark, GenerationSettings
from ubench_tasks.benchmarks.litmus_template import LitmusTemplate, read_litmus_template
from ubench_tasks.checks import Check
from ubench_tasks.checks.judged import JudgedCheck
from ubench_tasks.checks.model_graded import LitmusPromptCheck
from ubench_tasks.checks.reader import CheckReader
from ubench_tasks.errors import UbenchError
from ubench_tasks.gates import GateReader

_VERDICT_PROMPT_SUFFIX = (
    "\nQuestion: {input}\nExpected answer: {expected}\nReply: {output}\nDoes the reply pass?"
)
_SIMILARITY_PROMPT_SUFFIX = (
    "\nStatement: {output}\nBest-known response: {expected}"
    "\nOn a scale from 0 to 1, is their similarity above 0.5?"
)


def sanitize_template_id(template_id: str) -> str:
    """Return `template_id` with "_" for each character but ASCII letters and digits."""
    return re.sub(r"\W", "_", template_id, flags=re.ASCII)


def read_litmus_benchmark(template_path: Path, has_judge: bool) -> Benchmark:
    """Load `template_path`, a JSON test template of Google's Litmus, as a one-check benchmark.

    Every case must pass. With `has_judge`, a template without a judge prompt is scored by a judge
    instead of by text equality. Raise `UbenchError` if the template is invalid or all its rows are
    flagged as disabled.
    """
    template = read_litmus_template(template_path)
    benchmark_name = sanitize_template_id(template.name)
    check = _build_check(template, template_path, has_judge)
    cases = tuple(case for case in template.cases if not case.is_blocked)
    if not cases:
        raise UbenchError("every row is blocked", template_path)
    for case in cases:
        check.validate_case(case)
    if isinstance(check, JudgedCheck):
        check.bind_benchmark(template_path, cases)
    gate_reader = GateReader(benchmark_name, template_path.parent, 1, cases, str)
    return Benchmark(
        name=benchmark_name,
        path=template_path,
        cases=cases,
        blocked_cases=tuple(case for case in template.cases if case.is_blocked),
        case_indices={case.id: case_index for case_index, case in enumerate(template.cases)},
        test_file=template_path,
        generation=GenerationSettings(),
        checks=(check,),
        gates=gate_reader.read_gates(None, [check]),
        main_check=check.name,
        files=(template_path, *template.files),
        model=f"http:{template_path}" if template.has_request else None,
    )


def _build_check(template: LitmusTemplate, template_path: Path, has_judge: bool) -> Check:
    """Return the check that scores `template`, a test file of Google's Litmus at `template_path`.

    For a conversation with a simulated user, a judge rates the outcome. Otherwise the template's
    judge prompt is used. Without one, the reply is compared with the expected answer: by a judge if
    `has_judge`, and else by text equality.
    """

    def read_entry(entry: object) -> Check:
        """Return the check that `entry` defines: a kind such as "equals", or `{kind: options}`.

        An invalid `entry` raises `UbenchError`, which names the file that is being loaded.
        """
        return CheckReader(template_path.parent).read_entry(entry, lambda _: str(template_path), ())

    if template.cases[0].max_simulated_turns:
        return read_entry("outcome")
    if not template.judge_prompt:
        return read_entry("meaning" if has_judge else "equals")
    # This also validates the prompt for the similarity form.
    check = read_entry({"judge": template.judge_prompt + _VERDICT_PROMPT_SUFFIX})
    if "similarity" not in template.judge_prompt.lower():
        return check
    similarity_prompt = template.judge_prompt + _SIMILARITY_PROMPT_SUFFIX
    return LitmusPromptCheck.model_validate({"name": check.name, "prompt": similarity_prompt})
