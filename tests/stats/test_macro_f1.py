import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from ubench_tasks.stats.f1 import ERROR_LABEL, compute_macro_f1

LABEL_PAIRS = st.lists(
    st.tuples(st.sampled_from("abcd"), st.sampled_from("abcde")), min_size=1, max_size=40
)


@given(LABEL_PAIRS)
def test_macro_f1_equals_scikit_learn(label_pairs):
    expected_labels, predicted_labels = zip(*label_pairs, strict=True)
    value, lower_bound, upper_bound = compute_macro_f1(label_pairs, range(len(label_pairs)))
    reference_value = f1_score(
        expected_labels, predicted_labels, labels=sorted(set(expected_labels)), average="macro"
    )
    assert value == pytest.approx(reference_value)
    assert 0 <= lower_bound <= value <= upper_bound <= 1
    assert lower_bound < upper_bound


@given(LABEL_PAIRS, st.integers(0, 5))
def test_macro_f1_lies_between_errors_as_failures_and_as_passes(label_pairs, error_count):
    def compute_value(leading_pairs):
        all_pairs = [*leading_pairs, *label_pairs[error_count:]]
        return compute_macro_f1(all_pairs, range(len(all_pairs)))[0]

    error_pairs = label_pairs[:error_count]
    actual_value = compute_value(error_pairs)
    worst_value = compute_value([(expected, ERROR_LABEL) for expected, _ in error_pairs])
    best_value = compute_value([(expected, expected) for expected, _ in error_pairs])
    assert worst_value - 1e-12 <= actual_value <= best_value + 1e-12
