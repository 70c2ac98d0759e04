from ubench_tasks import Reply, Target, load
from ubench_tasks.curation.rating import rate_by_label_probability
from ubench_tasks.records.evidence import TargetCapabilities
from ubench_tasks.targets.generation_client import GenerationClient


class ConstantTeacher(Target):
    """Returns the same label probabilities for every request."""

    name = "teacher"
    capabilities = TargetCapabilities(probabilities=True, scores_labels_without_reply=True)

    def generate(self, requests):
        for request_index in range(len(requests)):
            label_probabilities = {"a": 0.55, "b": 0.3, "c": 0.14, "d": 0.01}
            yield request_index, Reply(label_probabilities=label_probabilities)


def test_rate_by_label_probability_compares_with_top_label(write_benchmark):
    benchmark = load(write_benchmark("abcd"))
    ratings = rate_by_label_probability(
        benchmark, benchmark.cases, ConstantTeacher(), GenerationClient()
    )
    assert [rating.value for rating in ratings] == [5, 4, 3, 1]
    assert ratings[-1].reason == "the teacher gives its label 1%, and a 55%"


def test_rate_by_label_probability_skips_teacher_that_must_generate_a_reply(write_benchmark):
    class GeneratingTeacher(Target):
        """Has label probabilities only for a generated reply. Any request to it raises."""

        name = "teacher"
        capabilities = TargetCapabilities(probabilities=True)

    benchmark = load(write_benchmark("abcd"))
    ratings = rate_by_label_probability(
        benchmark, benchmark.cases, GeneratingTeacher(), GenerationClient()
    )
    assert ratings is None
