import pytest

from ubench_tasks import UbenchError, load, load_run, run

MINORITY_QUESTIONS = ("q18", "q19")


def predict_majority_label(question):
    return {"label": "a"}


def predict_correct_label(question):
    return {"label": "b" if question in MINORITY_QUESTIONS else "a"}


def raise_on_minority_cases(question):
    if question in MINORITY_QUESTIONS:
        raise RuntimeError("no reply")
    return {"label": "a"}


def test_macro_f1_gate_decides_on_f1_and_not_on_accuracy(write_benchmark, run_cli):
    majority_f1 = 18 / 19 / 2
    write_benchmark(
        "a" * 18 + "bb", checks=["label", "macro_f1"], gates={"label": 0.9, "macro_f1": 0.8}
    )
    majority_run = run("mine", predict_majority_label)
    result = majority_run["mine"]
    assert [gate.verdict for gate in result.gates] == ["pass", "fail"]
    assert result.metrics["macro_f1"].value == pytest.approx(majority_f1)
    values_by_label = {
        label: {metric_name: metric.value for metric_name, metric in metrics.items()}
        for label, metrics in result.metrics_by_label.items()
    }
    assert values_by_label["a"] == {"precision": 0.9, "recall": 1}
    assert values_by_label["b"] == {"precision": None, "recall": 0}
    assert load_run(majority_run.id) == majority_run

    assert run("mine", predict_correct_label).passed
    [_, f1_difference] = run_cli("compare", "--json").json["differences"]
    assert f1_difference["a"] == pytest.approx(majority_f1)
    assert f1_difference["b"] == 1

    assert run("mine", raise_on_minority_cases).verdict == "inconclusive"


@pytest.mark.slow
@pytest.mark.parametrize("is_object", [True, False], ids=["object", "text"])
def test_margin_uses_label_probabilities_of_local_model(
    write_benchmark, model_directory, is_object
):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    labels = ["ab", "abc", "d"]
    cases = [
        {"question": f"q{label}", "answer": {"label": label} if is_object else label}
        for label in labels
    ]
    write_benchmark(cases, checks=["margin"], generation={"max_new_tokens": 2})
    attempt = run("mine", model_directory)["mine"].attempts[0]
    reference_model = AutoModelForCausalLM.from_pretrained(model_directory)
    tokenizer = AutoTokenizer.from_pretrained(model_directory)
    reply_prefix = '{"label": "' if is_object else ""
    prompt_ids = tokenizer.encode(f"<user>qab\n<assistant>{reply_prefix}")

    def compute_probability(continuation):
        continuation_ids = tokenizer.encode(continuation)
        logits = reference_model(torch.tensor([prompt_ids + continuation_ids])).logits
        logprobs = logits[0, len(prompt_ids) - 1 :].log_softmax(-1)
        total_logprob = sum(logprobs[step, token] for step, token in enumerate(continuation_ids))
        return total_logprob.exp().item()

    ab_mass, abc_mass, d_mass = (
        compute_probability(label) + (0 if is_object else compute_probability(label.capitalize()))
        for label in labels
    )
    total_mass = ab_mass + d_mass  # "ab" is a prefix of "abc".
    expected = {
        "ab": (ab_mass - abc_mass) / total_mass,
        "abc": abc_mass / total_mass,
        "d": d_mass / total_mass,
    }
    assert attempt.reply.label_probabilities == pytest.approx(expected, rel=1e-3)
    expected_margin = expected["ab"] - max(expected["abc"], expected["d"])
    assert attempt.scores["margin"].value == pytest.approx(expected_margin, abs=1e-3)
    with pytest.raises(UbenchError, match="margin needs a local model"):
        run(load("mine"), str)
