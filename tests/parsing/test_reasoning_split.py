"""Splitting a reply into reasoning and answer is stable while the reply grows."""

from hypothesis import given
from hypothesis import strategies as st

from ubench_tasks.parsing.reasoning import DEFAULT_FORMATS, ReasoningFormat, split_reasoning

NATIVE_FORMAT = ReasoningFormat("<|a|>think<|m|>", "<|e|>", "<|s|>model<|a|>final<|m|>")
TOKENS = [
    "<think>",
    "</think>",
    "<|a|>",
    "think",
    "final",
    "<|m|>",
    "<|e|>",
    "<|s|>model",
    "x",
    " ",
]


@given(
    st.lists(st.sampled_from(TOKENS)),
    st.sampled_from([DEFAULT_FORMATS, (NATIVE_FORMAT, *DEFAULT_FORMATS)]),
)
def test_split_reasoning_only_extends_answer_once_final(tokens, formats):
    complete_split = split_reasoning("".join(tokens), formats)
    for token_count in range(len(tokens)):
        partial_split = split_reasoning("".join(tokens[:token_count]), formats)
        if partial_split.is_final:
            assert complete_split.answer.startswith(partial_split.answer)
            assert complete_split.reasoning == partial_split.reasoning
