"""Time a five-shot multiple-choice task under `--model ubench` and `hf`, and compare them."""

import argparse
from time import perf_counter

import lm_eval
from datasets import Dataset, DatasetDict
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from measurement import DEFAULT_MODEL

from ubench_tasks import load
from ubench_tasks.bridges.lm_eval_model import UbenchLM
from ubench_tasks.checks.labels import get_expected_labels

LABELS = ["emergency", "refill", "other"]
CHOICES = "".join(f"\n{letter}. {label}" for letter, label in zip("ABC", LABELS, strict=True))


def load_documents(**_):
    """Return the cases of `refill` as multiple-choice documents."""

    def load_split(split_name):
        return Dataset.from_list(
            [
                {"text": case.question, "gold": LABELS.index(get_expected_labels(case)[0])}
                for case in load("refill").load_split(split_name)
            ]
        )

    return DatasetDict({"test": load_split("test"), "train": load_split("train")})


def measure_task(model, document_count):
    """Return the seconds and log-likelihoods of `model` on `document_count` documents.

    As in MMLU, every document has the same five shots, and a choice is a letter.
    """
    task = {
        "task": "routing",
        "custom_dataset": load_documents,
        "output_type": "multiple_choice",
        "test_split": "test",
        "fewshot_split": "train",
        "fewshot_config": {"sampler": "first_n"},
        "description": "The following are multiple choice questions about patients' messages.\n\n",
        "doc_to_text": "What kind of message is this? {{text}}" + CHOICES + "\nAnswer:",
        "doc_to_choice": list("ABC"),
        "doc_to_target": "gold",
        "metric_list": [{"metric": "acc"}],
    }
    task_manager = TaskManager(include_defaults=False)
    start_time = perf_counter()
    evaluation = lm_eval.simple_evaluate(
        model, tasks=[task], num_fewshot=5, limit=document_count, task_manager=task_manager
    )
    log_likelihoods = [
        log_likelihood
        for sample in evaluation["samples"]["routing"]
        for log_likelihood, _ in sample["filtered_resps"]
    ]
    return perf_counter() - start_time, log_likelihoods


def main():
    """Print both throughputs, their ratio, and the largest difference in log-likelihood."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 4, 16])
    options = parser.parse_args()
    ubench_model = UbenchLM(options.model)
    hf_model = HFLM(options.model, dtype="float32", device="cpu")
    measure_task(ubench_model, 1)

    def measure_hf(batch_size, document_count):
        hf_model.batch_size_per_gpu = batch_size
        return measure_task(hf_model, document_count)

    best_batch_size = min(options.batch_sizes, key=lambda size: measure_hf(size, 16)[0])
    seconds_before, ubench_values = measure_task(ubench_model, options.cases)
    hf_seconds, hf_values = measure_hf(best_batch_size, options.cases)
    seconds_after, _ = measure_task(ubench_model, options.cases)
    ubench_seconds = (seconds_before + seconds_after) / 2
    print(
        f"ubench {options.cases / ubench_seconds:.1f} documents/s; "
        f"hf, batch {best_batch_size}, {options.cases / hf_seconds:.2f}"
    )
    max_difference = max(
        abs(ubench_value - hf_value)
        for ubench_value, hf_value in zip(ubench_values, hf_values, strict=True)
    )
    speedup = hf_seconds / ubench_seconds
    print(f"{speedup:.1f}x; log-likelihoods differ by at most {max_difference:.2g}")


if __name__ == "__main__":
    main()
