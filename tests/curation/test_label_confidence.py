from ubench_tasks import Reply, Target, load
from ubench_tasks.curation.label_confidence import LabelConfidenceFilter
from ubench_tasks.data.loader import build_cases
from ubench_tasks.records.evidence import TargetCapabilities
from ubench_tasks.targets.generation_client import GenerationClient


class ScriptedTeacher(Target):
    """Reads the probability of the label `a` from the question."""

    name = "teacher"
    capabilities = TargetCapabilities(probabilities=True, scores_labels_without_reply=True)

    def generate(self, requests):
        for request_index, request in enumerate(requests):
            probability_of_a = float(request.question)
            label_probabilities = {"a": probability_of_a, "b": 1 - probability_of_a}
            yield request_index, Reply(label_probabilities=label_probabilities)


def make_cases(*labelled_probabilities):
    return build_cases(
        ({"question": str(probability_of_a), "answer": label}, "")
        for probability_of_a, label in labelled_probabilities
    )


def test_check_confidence_requires_median_probability_of_known_cases(write_benchmark):
    known_cases = make_cases(
        (0.8, "a"), (0.9, "a"), (0.99, "a"), (0.7, "b"), (0.6, "b"), (0.4, "b")
    )
    confidence_filter = LabelConfidenceFilter(
        load(write_benchmark()), ScriptedTeacher(), GenerationClient(), known_cases
    )
    new_cases = make_cases((0.85, "a"), (0.9, "a"), (0.55, "b"), (0.45, "b"))
    assert confidence_filter.check_confidence(new_cases) == [False, True, False, True]
