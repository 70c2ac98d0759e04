"""Time scoring alone: 10,000 typical replies, and how each check scales with a reply's length."""

import argparse
import json
from pathlib import Path
from time import perf_counter

from measurement import enter_temporary_directory, generate_case_rows, write_jsonl

from ubench_tasks import Reply, load
from ubench_tasks.benchmarks.scoring import score_replies

TEXT_CHECKS = ["equals", "contains", {"forbidden": "full refund"}, "leaks", "length", "cites"]
OTHER_CHECKS = ["label", "json", "markdown", "levenshtein", "bleu", "rouge", {"number": 5}]
OTHER_CHECKS += [{"json_schema": {"schema": {"type": "array"}}}, {"field": {"path": "a", "min": 1}}]
FRAGMENTS = ["Some **bold** words, 1,200 of them. ", "1", "1,", "1 ", "*a", "_", "`", "[", '{"a":']
FRAGMENTS += ["[1]", "<think>", "- ", "a@", "退款", "\\boxed{", "a ", "://a:", "\n", "<b ", "key "]


def make_benchmark(case_rows, checks):
    """Write and load a benchmark with `case_rows` and `checks`."""
    write_jsonl("timed.jsonl", case_rows)
    definition = {"name": "timed", "system": "Route it.", "data": {"test": "timed.jsonl"}}
    Path("timed.ubench.yaml").write_text(json.dumps(definition | {"checks": checks}))
    return load("timed.ubench.yaml")


def measure_scoring(benchmark, reply_texts):
    """Return the seconds that scoring `reply_texts`, one per case of `benchmark`, takes."""
    replies = list(map(Reply, reply_texts))
    start_time = perf_counter()
    score_replies(benchmark, benchmark.cases, replies)
    return perf_counter() - start_time


def measure_typical_replies():
    """Print the best of seven times for 10,000 JSON, label and prose replies."""
    json_rows = generate_case_rows(10_000)
    label_rows = [row | {"answer": row["answer"]["label"]} for row in json_rows]
    json_replies = [json.dumps(row["answer"] | {"id": row["id"]}) for row in json_rows]
    prose_replies = [f"About {row['question']} That is **{row['answer']}**." for row in label_rows]
    for title, case_rows, checks, reply_texts in [
        ("JSON replies", json_rows, ["label", "placeholders", "exact", "format"], json_replies),
        ("plain labels", label_rows, ["label"], [row["answer"] for row in label_rows]),
        ("prose", label_rows, [*TEXT_CHECKS, {"number": 5}], prose_replies),
    ]:
        benchmark = make_benchmark(case_rows, checks)
        best_seconds = min(measure_scoring(benchmark, reply_texts) for _ in range(7))
        print(f"10,000 {title}: {best_seconds:.3f} s")


def measure_length_scaling():
    """Print each check's worst time on 100 kB of a repeated fragment, and its ratio to 10 kB."""
    for check in TEXT_CHECKS + OTHER_CHECKS:
        benchmark = make_benchmark([{"question": "q", "answer": "a 5"}], [check])
        measure_scoring(benchmark, ["warm-up"])
        max_seconds = 0
        growth_by_fragment = {}
        for fragment in FRAGMENTS:
            short_seconds, long_seconds = (
                measure_scoring(benchmark, [fragment * (length // len(fragment))])
                for length in (10_000, 100_000)
            )
            max_seconds = max(max_seconds, long_seconds)
            growth_by_fragment[fragment] = long_seconds / max(short_seconds, 1e-3)
        worst_fragment = max(growth_by_fragment, key=growth_by_fragment.get)
        print(
            f"{check}: 100 kB in {max_seconds:.2f} s at most, "
            f"{growth_by_fragment[worst_fragment]:.0f}x the time of 10 kB ({worst_fragment!r})"
        )


MEASUREMENTS = {"typical": measure_typical_replies, "growth": measure_length_scaling}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", nargs="*", choices=MEASUREMENTS)
    with enter_temporary_directory():
        for measurement_name in parser.parse_args().measurements or MEASUREMENTS:
            MEASUREMENTS[measurement_name]()
