"""Time `ubench audit` and `ubench import` on 10,000 and 100,000 cases with overlapping text."""

from random import Random

from measurement import enter_temporary_directory, measure_process, write_jsonl

from ubench_tasks import load


def generate_overlapping_rows(cases, row_count, rng):
    """Yield `row_count` rows whose question joins those of two random `cases`."""
    for _ in range(row_count):
        first_case, second_case = rng.sample(cases, 2)
        question = f"{first_case.question} {second_case.question}"
        yield {"question": question, "answer": first_case.answer}


def main():
    """Print the time and peak memory of each command at each size."""
    cases = load("other").cases
    rng = Random(0)
    with enter_temporary_directory():
        for case_count in (10_000, 100_000):
            write_jsonl("cases.jsonl", generate_overlapping_rows(cases, case_count, rng))
            for command in (["audit"], ["import", "--out=out.jsonl", "--overwrite"]):
                process = measure_process("ubench", *command, "cases.jsonl")
                print(
                    f"{command[0]}, {case_count:,} cases: "
                    f"{process.seconds:.1f} s, {process.peak_memory_gb:.2f} GB"
                )


if __name__ == "__main__":
    main()
