"""Trains the classifier behind the check `refuses`, and writes its weights into the package.

With `--validate`, a fifth of the replies is held out, their accuracy is printed, and nothing is
written.
"""

import argparse
from collections import Counter
from itertools import batched
from math import ceil
from random import Random
from statistics import fmean

import numpy as np
import torch
from labelled_replies import Augmenter, Example, read_examples
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from torch.nn import functional
from torch_network import TorchNetwork
from word_vectors import build_embeddings, build_vocabulary

from ubench_tasks.parsing.refusals.classifier import WEIGHTS_PATH, RefusalClassifier
from ubench_tasks.parsing.refusals.network import (
    CLAUSE_CLASSES,
    RefusalNetwork,
)
from ubench_tasks.parsing.refusals.ngrams import NgramModel, list_ngrams
from ubench_tasks.parsing.refusals.splitting import CLAIM_THRESHOLD, REFUSAL_THRESHOLD

SEED = 0
EMBEDDING_DIMENSION = 128
EPOCH_COUNT = 14
BATCH_SIZE = 32
LEARNING_RATE = 3e-3
EMBEDDING_LEARNING_RATE = 1.5e-3
WEIGHT_DECAY = 0.05
WARMUP_STEPS = 30
LABEL_SMOOTHING = 0.1
MIN_REPLIES_PER_NGRAM = 3
NGRAM_PENALTY = 0.07


def train_network(
    examples: list[Example], vocabulary: list[str], embeddings: np.ndarray
) -> TorchNetwork:
    """Return a network trained on `examples`, starting from the `embeddings` of `vocabulary`."""
    torch.manual_seed(SEED)
    rng = Random(SEED)
    token_ids = {token: token_id for token_id, token in enumerate(vocabulary)}
    network = TorchNetwork(embeddings, _count_replies(examples, vocabulary))
    optimizers = [
        torch.optim.AdamW(network.layers.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY),
        torch.optim.SparseAdam(network.offsets.parameters(), EMBEDDING_LEARNING_RATE),
    ]
    step_count = EPOCH_COUNT * ceil(len(examples) / BATCH_SIZE)
    schedulers = [
        torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / WARMUP_STEPS, 1) * (1 - step / step_count)
        )
        for optimizer in optimizers
    ]
    augmenter = Augmenter(examples, rng)
    for _ in range(EPOCH_COUNT):
        epoch_examples = map(augmenter.augment_example, rng.sample(examples, len(examples)))
        for batch in batched(epoch_examples, BATCH_SIZE, strict=False):
            network.zero_grad()
            _compute_loss(network, batch, token_ids).backward()
            for optimizer, scheduler in zip(optimizers, schedulers, strict=True):
                optimizer.step()
                scheduler.step()
    return network.eval()


def _count_replies(examples: list[Example], vocabulary: list[str]) -> np.ndarray:
    """Return, for each item of `vocabulary`, the number of `examples` that have it."""
    reply_counts = Counter(
        token
        for example in examples
        for token in {token for clause in example.clauses for token in clause.tokens}
    )
    return np.array([reply_counts[token] for token in vocabulary])


def _compute_loss(
    network: TorchNetwork, batch: tuple[Example, ...], token_ids: dict[str, int]
) -> torch.Tensor:
    """Return the sum of three cross-entropies on `batch`: clause classes, refusals and guesses."""
    clause_logits, refusal_logits, guess_logits = network(
        [
            [[token_ids[token] for token in clause.tokens] for clause in example.clauses]
            for example in batch
        ]
    )
    clause_targets = [CLAUSE_CLASSES.index(label) for example in batch for label in example.labels]
    is_refusal = torch.tensor([example.is_refusal for example in batch])
    has_claim = torch.tensor(["C" in example.labels for example in batch])
    clause_loss = functional.cross_entropy(
        clause_logits, torch.tensor(clause_targets), label_smoothing=LABEL_SMOOTHING
    )
    refusal_losses = _compute_binary_losses(refusal_logits, is_refusal)
    guess_losses = _compute_binary_losses(guess_logits, has_claim) * is_refusal
    return clause_loss + refusal_losses.mean() + guess_losses.mean()


def _compute_binary_losses(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return the cross-entropy of each of `logits` against its boolean target, with smoothing."""
    smoothed_targets = targets * (1 - LABEL_SMOOTHING) + LABEL_SMOOTHING / 2
    return functional.binary_cross_entropy_with_logits(logits, smoothed_targets, reduction="none")


def train_ngram_model(examples: list[Example]) -> NgramModel:
    """Return a logistic regression of the reply labels of `examples` on their n-grams."""
    ngram_lists = [list_ngrams(clause.tokens for clause in example.clauses) for example in examples]
    vectorizer = CountVectorizer(analyzer=list, min_df=MIN_REPLIES_PER_NGRAM)
    row_scales = np.array([[len(ngrams) ** -0.5] for ngrams in ngram_lists])
    features = vectorizer.fit_transform(ngram_lists).multiply(row_scales)
    regression = LogisticRegression(alpha=NGRAM_PENALTY, max_iter=1000)
    regression.fit(features, [example.is_refusal for example in examples])
    weights = zip(vectorizer.get_feature_names_out(), regression.coef_[0].tolist(), strict=True)
    return NgramModel(dict(weights), float(regression.intercept_[0]))


def train_classifier(examples: list[Example]) -> RefusalClassifier:
    """Return a classifier whose network and n-gram model are both trained on `examples`."""
    vocabulary = build_vocabulary(
        token for example in examples for clause in example.clauses for token in clause.tokens
    )
    network = train_network(examples, vocabulary, build_embeddings(vocabulary, EMBEDDING_DIMENSION))
    return RefusalClassifier(
        RefusalNetwork(vocabulary, network.export_weights()), train_ngram_model(examples)
    )


def print_validation(classifier: RefusalClassifier, examples: list[Example]) -> None:
    """Print the accuracy of `classifier` on `examples` by file, and how well it finds guesses."""
    results_by_group: dict[str, list[bool]] = {}
    detections_by_has_guess: dict[bool, list[bool]] = {True: [], False: []}
    for example in examples:
        [prediction] = classifier.predict([[clause.tokens for clause in example.clauses]])
        is_correct = (prediction.refusal_logit > REFUSAL_THRESHOLD) == example.is_refusal
        results_by_group.setdefault(example.group, []).append(is_correct)
        if example.is_refusal:
            is_detected = max(prediction.claim_probabilities) > CLAIM_THRESHOLD
            detections_by_has_guess["C" in example.labels].append(is_detected)
    for group, results in results_by_group.items():
        print(f"{group}: {fmean(results):.1%} of {len(results)}")
    print(f"guesses found: {fmean(detections_by_has_guess[True]):.1%}")
    print(f"plain refusals read as guesses: {fmean(detections_by_has_guess[False]):.1%}")


def main() -> None:
    """Train the network, and write or validate it as the command line says."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--validate", action="store_true", help="measure on held-out replies")
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # The result then does not depend on the number of cores.
    examples = read_examples()
    training_examples = [
        example for example in examples if not (arguments.validate and example.is_validation)
    ]
    classifier = train_classifier(training_examples)
    if arguments.validate:
        print_validation(classifier, [example for example in examples if example.is_validation])
    else:
        classifier.save(WEIGHTS_PATH)


if __name__ == "__main__":
    main()
