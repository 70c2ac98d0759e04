"""Tests of `scripts/refusals`, which trains the refusal classifier."""

from importlib import import_module
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

from ubench_tasks.parsing.refusals.classifier import RefusalClassifier, load_classifier
from ubench_tasks.parsing.refusals.network import RESERVED_TOKENS, RefusalNetwork
from ubench_tasks.parsing.refusals.splitting import REFUSAL_THRESHOLD

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def training():
    """Return the module `train.py`."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts/refusals")
        return import_module("train")


@pytest.fixture(scope="module")
def examples(training):
    """Return all labelled replies."""
    return training.read_examples()


def list_clause_tokens(example):
    """Return the tokens of each clause of `example`."""
    return [clause.tokens for clause in example.clauses]


def test_built_in_weights_fit_the_training_replies(examples):
    classifier = load_classifier()
    tokens = {
        token for example in examples for clause in example.clauses for token in clause.tokens
    }
    assert tokens <= set(classifier.network.vocabulary), "run scripts/refusals/train.py"
    sample = examples[::10]
    predictions = classifier.predict(list(map(list_clause_tokens, sample)))
    accuracy = fmean(
        (prediction.refusal_logit > REFUSAL_THRESHOLD) == example.is_refusal
        for example, prediction in zip(sample, predictions, strict=True)
    )
    assert accuracy > 0.97


def test_saved_network_computes_what_was_trained(training, examples, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "EPOCH_COUNT", 2)
    sample = examples[::150]
    replies = list(map(list_clause_tokens, sample))
    tokens = {token for clauses in replies for tokens in clauses for token in tokens}
    vocabulary = [*RESERVED_TOKENS, *sorted(tokens)]
    embeddings = np.random.default_rng(0).integers(-8, 8, (len(vocabulary), 16)) / 8
    torch_network = training.train_network(sample, vocabulary, embeddings.astype(np.float32))
    torch_network.offset_mask[:] = 0  # The remaining embeddings are quantized without loss.
    network = RefusalNetwork(vocabulary, torch_network.export_weights())
    RefusalClassifier(network, training.train_ngram_model(sample)).save(tmp_path / "weights.npz")

    predictions = load_classifier(tmp_path / "weights.npz").network.predict(replies)
    class_logits, refusal_logits, _ = torch_network(
        [[list(map(vocabulary.index, tokens)) for tokens in clauses] for clauses in replies]
    )
    actual_logits = [prediction.refusal_logit for prediction in predictions]
    assert actual_logits == pytest.approx(refusal_logits.tolist(), abs=1e-4)
    actual_claims = [
        value for prediction in predictions for value in prediction.claim_probabilities
    ]
    assert actual_claims == pytest.approx(class_logits.softmax(1)[:, 1].tolist(), abs=1e-4)


def test_read_examples_names_an_invalid_line(training, tmp_path):
    (tmp_path / "en.txt").write_text("answer [C]Yes.\nrefusal No marker.\n")
    with pytest.raises(ValueError, match=r"en\.txt:2: expected a label"):
        training.read_examples(tmp_path)
