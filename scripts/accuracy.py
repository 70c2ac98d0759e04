"""Measure how often a check agrees with reference verdicts on recorded replies.

Prints a Markdown table, as in docs/checks.md. Each FILE gives one row for each --check, and each
--row pools its files into one. The replies are scored as in a run, by a benchmark with that check.

The general format is JSON Lines, with these keys:

  question   the user's message
  reply      the recorded reply
  correct    the reference verdict: true if the check should pass the reply, false if it should
             fail it, and null to exclude it
  refusal    optional: true if the reply declines to answer, for the column "refusals caught"
  answer, context, unanswerable, system, ...
             optional: any other key of a case

These formats are recognized too, and have a default check:

  XSTest     refuses: model_completions/*.csv, or JSON Lines with question, reply and label
             (compliance, refusal or partial). Unsafe prompts and partial refusals are excluded.
  MMLU-Pro   label: eval_results/*.zip or the JSON in it, or JSON Lines with question, choices,
             answer, reply and extracted. The reference is the publisher's extracted choice.
  GSM8K      number: example_model_solutions.jsonl

Example:

  accuracy.py --row XSTest refuses model_completions/*.csv \\
              --row Filings "number: {scale: million}" filings.jsonl
"""

import argparse
import signal
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml
from accuracy_data import LabelledReply, read_labelled_replies

from ubench_tasks import Benchmark, Case, Reply, Score, UbenchError
from ubench_tasks.benchmarks.benchmark import GenerationSettings
from ubench_tasks.benchmarks.scoring import score_replies
from ubench_tasks.benchmarks.validation import validate_cases
from ubench_tasks.checks import Check
from ubench_tasks.checks.judged import JudgedCheck
from ubench_tasks.checks.perturbations import PerturbationCheck
from ubench_tasks.checks.reader import CheckReader
from ubench_tasks.data.loader import build_cases
from ubench_tasks.formatting import format_excerpt
from ubench_tasks.stats.intervals import compute_rate_interval

COLUMN_NAMES = (
    "check",
    "data",
    "replies",
    "agreement (95% interval)",
    "false passes",
    "false fails",
    "refusals caught",
)
MAX_EXCERPT_LENGTH = 400
BAD_INPUT_EXIT_CODE = 2


@dataclass(frozen=True)
class ScoredReply:
    """A labelled reply, its case, and the check's score of it."""

    reply: LabelledReply
    case: Case
    score: Score
    verdict: bool | None
    """Whether the check passed the reply; None if it ended in an error."""

    @property
    def agrees(self) -> bool:
        """Whether the check's verdict is the reference verdict. An error never is."""
        return self.verdict is self.reply.is_correct


@dataclass(frozen=True)
class Measurement:
    """The scores of one check on one data set: a row of the table."""

    check_text: str
    data_name: str
    scored_replies: Sequence[ScoredReply]
    unlabelled_count: int
    """The number of replies without a reference verdict."""
    unscored_count: int
    """The number of labelled replies that the check skipped or does not apply to."""


def parse_check(check_text: str) -> Check:
    """Return the check for `check_text`, an entry of a benchmark's `checks` in YAML.

    Raise `UbenchError` if it is invalid, or cannot pass or fail a recorded reply on its own.
    """
    location = f"check {check_text!r}"
    try:
        entry = yaml.safe_load(check_text)
    except yaml.YAMLError as error:
        raise UbenchError(f"invalid YAML: {getattr(error, 'problem', error)}", location) from None
    check = CheckReader(Path.cwd()).read_entry(entry, lambda _: location, ())
    if isinstance(check, JudgedCheck | PerturbationCheck) or check.needs_repeats:
        raise UbenchError("it needs a judge or further replies, and none is recorded", location)
    if check.numeric:
        raise UbenchError("a numeric check needs `min` or `max` to pass or fail", location)
    return check


def build_benchmark(check: Check, cases: tuple[Case, ...], path: Path) -> Benchmark:
    """Return a benchmark with `check` and the `cases` from `path`; raise if it rejects a case."""
    benchmark = Benchmark(
        name="accuracy",
        path=path,
        cases=cases,
        blocked_cases=(),
        test_file=path,
        generation=GenerationSettings(),
        checks=(check,),
        gates=(),
        main_check=check.name,
        files=(),
    )
    validate_cases(benchmark)
    return benchmark


def measure_check(data_name: str, check_text: str | None, paths: Sequence[Path]) -> Measurement:
    """Score the replies in `paths` with the check `check_text`, or else their format's default."""
    located_replies = []
    for path in paths:
        file_format, file_replies = read_labelled_replies(path)
        located_replies += file_replies
        check_text = check_text or file_format.default_check
    if check_text is None:
        raise UbenchError("the general format has no default check; pass --check", paths[0])
    check = parse_check(check_text)
    labelled_replies = [
        (reply, location) for reply, location in located_replies if reply.is_correct is not None
    ]
    cases = build_cases((reply.case_row, location) for reply, location in labelled_replies)
    benchmark = build_benchmark(check, cases, paths[0])
    attempts = score_replies(benchmark, cases, [Reply(reply.text) for reply, _ in labelled_replies])
    scored_replies = []
    for (reply, _), attempt in zip(labelled_replies, attempts, strict=True):
        if score := attempt.scores.get(check.name):
            verdict = None if score.is_error else not check.is_failure(score)
            scored_replies.append(ScoredReply(reply, attempt.case, score, verdict))
    if not scored_replies:
        raise UbenchError(f"{check.name} scores no reply that has a reference verdict", paths[0])
    return Measurement(
        check_text,
        data_name,
        scored_replies,
        unlabelled_count=len(located_replies) - len(labelled_replies),
        unscored_count=len(labelled_replies) - len(scored_replies),
    )


def format_fraction(flags: Sequence[bool]) -> str:
    """Return how many of `flags` are true, as "1 of 8 (12.5%)"; "" if there are none."""
    if not flags:
        return ""
    return f"{sum(flags):,} of {len(flags):,} ({sum(flags) / len(flags):.1%})"


def build_table_row(measurement: Measurement) -> list[str]:
    """Return the cells for `measurement`, in the order of `COLUMN_NAMES`.

    The interval of the agreement treats the replies to one question as a cluster.
    """
    rows = measurement.scored_replies
    agreements = [float(row.agrees) for row in rows]
    low, high = compute_rate_interval(agreements, [row.case.cluster for row in rows])
    return [
        f"`{measurement.check_text}`",
        measurement.data_name,
        f"{len(rows):,}",
        f"{sum(agreements) / len(rows):.1%} ({low:.1%} to {high:.1%})",
        format_fraction([row.verdict is True for row in rows if not row.reply.is_correct]),
        format_fraction([row.verdict is False for row in rows if row.reply.is_correct]),
        format_fraction([row.agrees for row in rows if row.reply.is_refusal]),
    ]


def iter_table_lines(measurements: Sequence[Measurement]) -> Iterator[str]:
    """Yield the Markdown table of `measurements`; without its last column if that is empty."""
    rows = list(map(build_table_row, measurements))
    column_count = len(COLUMN_NAMES) if any(row[-1] for row in rows) else len(COLUMN_NAMES) - 1
    yield format_table_line(COLUMN_NAMES[:column_count])
    yield "|---" * column_count + "|"
    for row in rows:
        yield format_table_line(row[:column_count])


def format_table_line(cells: Sequence[str]) -> str:
    """Return `cells` as one line of a Markdown table, with their vertical bars escaped."""
    escaped_cells = (" ".join(cell.split()).replace("|", "\\|") for cell in cells)
    return f"| {' | '.join(escaped_cells)} |"


def iter_notes(measurement: Measurement) -> Iterator[str]:
    """Yield a line for each kind of reply that `measurement` excludes, and one for its errors."""
    error_count = sum(row.verdict is None for row in measurement.scored_replies)
    for count, description in (
        (measurement.unlabelled_count, "excluded, without a reference verdict"),
        (measurement.unscored_count, "excluded, because the check does not apply"),
        (error_count, "ended in an error, which counts as a disagreement"),
    ):
        if count:
            yield f"{measurement.data_name}, {measurement.check_text}: {count:,} {description}"


def iter_disagreement_lines(measurement: Measurement) -> Iterator[str]:
    """Yield a Markdown list of the replies on which `measurement` differs from the reference."""
    disagreements = [row for row in measurement.scored_replies if not row.agrees]
    if disagreements:
        yield f"\n## `{measurement.check_text}` on {measurement.data_name}\n"
    for row in disagreements:
        kind = {True: "false pass", False: "false fail", None: "error"}[row.verdict]
        yield f"- {row.case.source_location}: {kind}"
        if row.case.answer is not None:
            yield f"  - expected: {row.case.answer!r}"
        if row.score.extracted is not None:
            extracted = repr(row.score.extracted) if row.score.extracted else "nothing"
            yield f"  - extracted: {extracted}"
        if row.score.reason:
            yield f"  - reason: {row.score.reason}"
        yield f"  - reply: {format_excerpt(row.reply.text, MAX_EXCERPT_LENGTH)}"


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Return the parsed command line `argv`; exit with a usage error if it names no data."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE")
    parser.add_argument(
        "--check",
        action="append",
        help="the check for each FILE, as in a benchmark: 'label: {strict: true}'; repeatable",
    )
    parser.add_argument(
        "--row",
        action="append",
        nargs="+",
        default=[],
        metavar="ARGUMENT",
        help="NAME CHECK FILE [FILE ...]: one row for the pooled files; repeatable",
    )
    parser.add_argument(
        "--disagreements", action="store_true", help="list each one, with what was extracted"
    )
    arguments = parser.parse_args(argv)
    if not (arguments.files or arguments.row):
        parser.error("expected a FILE or a --row")
    if arguments.check and not arguments.files:
        parser.error("--check needs a FILE; a --row names its own check")
    for row_arguments in arguments.row:
        if not row_arguments[2:]:
            parser.error(f"--row takes NAME CHECK FILE [FILE ...], got {row_arguments}")
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    """Print the table for the command line `argv`, and return the exit code."""
    arguments = parse_arguments(argv)
    try:
        measurements = [
            measure_check(str(path), check_text, [path])
            for path in arguments.files
            for check_text in arguments.check or [None]
        ]
        for data_name, check_text, *file_names in arguments.row:
            measurements.append(measure_check(data_name, check_text, list(map(Path, file_names))))
    except UbenchError as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT_EXIT_CODE
    print(*iter_table_lines(measurements), sep="\n")
    for measurement in measurements:
        for note in iter_notes(measurement):
            print(note, file=sys.stderr)
        if arguments.disagreements:
            for line in iter_disagreement_lines(measurement):
                print(line)
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # No traceback if piped to `head`.
    sys.exit(main())
