import pytest
from tuning_cases import make_case_rows


@pytest.fixture
def write_trainable_benchmark(write_benchmark):
    """Return a function that writes the benchmark `mine` with training and test cases."""

    def write_trainable_benchmark(train_rows=None, test_rows=None, **definition):
        write_benchmark(train_rows or make_case_rows(40, seed=1), name="train").unlink()
        default_definition = {
            "data": {"test": "mine.jsonl", "train": "train.jsonl"},
            "system": "Pick.",
            "generation": {"max_new_tokens": 3},
        }
        test_rows = test_rows or make_case_rows(10, seed=2)
        return write_benchmark(test_rows, **default_definition | definition)

    return write_trainable_benchmark
