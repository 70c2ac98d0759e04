import pytest

from ubench_tasks.curation.paraphrases import ParaphraseIndex


@pytest.mark.model
def test_check_novelty_detects_paraphrases_of_indexed_and_earlier_texts():
    paraphrase_index = ParaphraseIndex()
    paraphrase_index.add_text("I would like to cancel my order.")
    query_texts = ["I want my order cancelled.", "Is it raining?", "Is it raining outside?"]
    assert paraphrase_index.check_novelty(query_texts) == [False, True, False]
