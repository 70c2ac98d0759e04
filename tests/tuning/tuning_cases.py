"""Generated cases for the tests of tuning."""

import random


def make_case_rows(row_count, seed):
    """Return `row_count` distinct cases whose questions end with their label, "a" or "b"."""
    rng = random.Random(seed)
    case_rows = []
    for row_index in range(row_count):
        random_words = " ".join(str(rng.randrange(100)) for _ in range(3))
        label = "ab"[row_index % 2]
        question = f"{random_words} {label * 3}"
        case_rows.append({"question": question, "answer": label, "tags": [f"t{row_index % 2}"]})
    return case_rows
