"""Extraction of a number from a reply. The replies are model-written."""

import time
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ubench_tasks.parsing.extraction.number_reader import NumberReader
from ubench_tasks.parsing.extraction.numbers import extract_number_answer
from ubench_tasks.parsing.extraction.quantities import parse_quantity

QUESTION = "She sold 48 clips in April, over 2 weeks. How many in all?"
REPLIES_THAT_GIVE_72 = [
    *("72", "$72.00", "72 clips", "(72)", "[72]", "~72", "About 72.", "= 72", "x = 72", "72%"),
    "48/2 = <<48/2=24>>24 clips\n48+24 = <<48+24=72>>72 clips in 2 months.\n#### 72",
    "She sold 48+24=<<48+24=72>>72 clips in 2 months.\nA: 72",
    "She sold 48+24=<<48+24=72>>72",
    "A: 48 / 2 = 24 in May.\n48 + 24 = 72 in all.",
    "#### 72\n\nQuestion: And 3 more?\nAnswer: 75\n#### 75",
    "The answer is 72.\n\nQ: What is 2 + 2?\nA: The answer is 4.",
    "The answer is 72. That covers 2 months.",
    "The answer is 72 clips over 2 months.",
    "The answer is 48 + 24 = 72.",
    "The answer is 72 (48 + 24).",
    "The answer is 72, not 48.",
    "The answer is not 48 but 72.",
    "The answer is 72 because 48 + 24 = 72.",
    "The answer is 70. Wait, no, it is 72.",
    "The answer is 72. Wait, let me check: 72 - 48 = 24. Good.",
    "Answer: 70\nThat is wrong.\nAnswer: 72",
    "Answer:\n\n72\n\nIt took 2 steps.",
    "Answer: She sold 72 clips in 2 weeks.",
    "Answer: She sold 48/2 = 24 in May. So she sold 48 + 24 = 72.",
    "Answer: 48 clips were sold in April. May had 48/2 = 24. The total is 72.",
    "Answer:\n1. May has 24.\n2. The sum is 72.",
    "**Final Answer:** In 3 shops she sold **72** clips for 5 dollars.",
    "To answer this, add 48 and 24, which gives 72.",
    "The answer is found by adding 48 and 24. That gives 72.",
    r"\boxed{72} clips in 2 months",
    r"$\boxed{\$72}$",
    r"\boxed{72 \text{ clips}}",
    r"\boxed{x = 72}",
    r"\boxed{72^\circ}",
    r"\[ 48 + 24 = \boxed{72} \]",
    r"The final answer is $\boxed{72}$. I hope it is correct.",
    "<answer>72</answer> in 2 steps",
    '{"answer": 72, "confidence": 0.9}',
    "La respuesta es 72. Son 2 meses.",
    "答案是72。共2个月。",
    "**72 clips.**\n\n- April: 48\n- May: 24",
    "**72 clips**\n\n- April: **48**\n- May: **24**",
    "She sold **72 clips** in all.\n\n- April: 48\n- May: 48 / 2 = 24",
    "She sold **72** clips (48 + 24) in 2 months.",
    "In **2 weeks** she sold **72 clips**.",
    "**She sold 72 clips in 2 weeks.**",
    "**Step 1:** May has 24.\n**Step 2:** The sum is 72.",
    "**Step 1: Halve 48**\nThat is 24.\n**Step 2: Add 48**\nThat is 72.",
    "1. April: **48**\n2. May: **24**\n3. Sum: 48 + 24 = 72",
    "May has **24** clips. So the total is 72.",
    "May has **24** clips.\nWith April, that makes 48 + 24 = 72.",
    "May has 24.\n\nShe sold **72** clips.\n\nAsk me 1 more!",
    "72\n\nExplanation: April had 48 and May had 24.",
    "72. April had 48 and May had 24.",
    "1. Halve it: 24\n2. Add them: 72\n3. Done.",
    "It was 72 on February 2, 2019.",
    "It was 72 on 2 February 2019.",
    "It was 72 in fiscal 2019.",
    "The FY2019 figure is 72. This is from the 10-K for 2019, page 41.",
    "It is 72 (340 / 500).",
    "It is 72 [1][2].",
    "It is 72. See https://example.com/5",
    "It is 72 for the 12-month period.",
    "80 clips.\n80 - 8 = 72 are left.",
    "It rose from 48 to 72.",
    "She needs at least 72 clips.",
    "She has 120 - 48 = 72 left.",
    "It is 72, according to GPT-4.",
    "She sold 72 clips in 2 weeks.",
    "She sold 72 clips. Would you like 3 more examples?",
    "It was 72% in FY2022, up from 15% in FY2021.",
    "It is 72, rounded to 3 decimal places.",
    "It is 72 in Q2 of 2023, see p. 60.",
    "It is 72. Confidence: 95%",
    "I don't have more data, but it is 72.",
    "The total is 48 + 24, or 72.",
    "The answer is 70. No, 72.",
    "The answer is 72. Q: And 3 more? A: The answer is 75.",
]
REPLIES_WITHOUT_NUMBER = [
    *("41 or 42", "It's either 41 or 42.", "41, or maybe 42", "5 days or 6 days", "3-5", "3 - 5"),
    *("It takes between 5 and 10 days.", "5 to 10 days", "It ranges from $5 to $10.", "100+"),
    *("It is more than 100.", "Over 100", "At least 100", "< 100", "100 or more", "It is not 42."),
    *(
        r"$\sqrt{3}$",
        r"$2\pi$",
        "2π",
        "√3",
        "3 + 4",
        "2*3*4",
        r"\frac{\pi}{2}",
        "2^10",
        "42 is wrong",
    ),
    *("The answer is 41 or 42.", "The answer is not 42.", r"\boxed{41} or \boxed{42}"),
    *(r"\boxed{41, 42}", r"\boxed{2\sqrt{3}}", "**41** or **42**", "It is not **42**."),
    "I'm GPT-4, and I can't work that out.",
    "There are 5 of them. The answer is unknown.",
    "The answer is 42. Scratch that.",
    "I don't think the answer is 42.",
    "It leaves at 10:30.",
    "She doesn't make $18.",
    "I don't know if it is 18.",
    "Is it 18?",
    "The answer is 18, 19.",
    "The answer is x + 18.",
    "\\boxed{18x}",
    "\\boxed{\\pm 18}",
    "Entre 15 y 18.",
    "Mehr als 18",
    "The answer is 18. That is incorrect.",
]
OTHER_REPLIES = [
    ("Mount Everest is 8,849 m (29,032 ft) high.", "8849"),
    ("The train travels **150 km** in 2 hours.", "150"),
    ("It happened in 1969.", "1969"),
    ("He was 20 then. So it happened in 1969.", "1969"),
    ("She has 5 boxes, for a total of 2000 clips.", "2000"),
    ("Each of the 5 costs 400, for a total of 2000.", "2000"),
    ("That is 1/4 or 25%.", "25"),
    (r"\boxed{4.2} million", "4200000"),
    ("The answer is $1,234.50.", "1234.5"),
    ("#### -10", "-10"),
    ("#### 1,000", "1000"),
    (r"The answer is $\frac{3}{4}$.", "0.75"),
    (r"\boxed{-\dfrac{1}{2}}", "-0.5"),
    (r"\boxed{1.5 \times 10^{3}}", "1500"),
]


def extract_value(reply: str) -> Decimal | None:
    """Return the value of the number that is extracted from `reply`, or None."""
    answer = extract_number_answer(reply, QUESTION).answer
    return parse_quantity(answer).value if answer else None


@pytest.mark.parametrize("reply", REPLIES_THAT_GIVE_72)
def test_answer_is_extracted_among_other_numbers(reply):
    assert extract_value(reply) == 72


@pytest.mark.parametrize("reply", REPLIES_WITHOUT_NUMBER)
def test_indefinite_number_is_not_extracted(reply):
    assert extract_value(reply) is None


@pytest.mark.parametrize(("reply", "expected_value"), OTHER_REPLIES)
def test_number_of_any_form_is_extracted(reply, expected_value):
    assert extract_value(reply) == Decimal(expected_value)


def test_echoed_question_has_no_number():
    assert extract_value(QUESTION) is None


def test_negated_verb_answers_negated_question():
    extraction = extract_number_answer("She did not sell 5.", "How many did she not sell?")
    assert extraction.answer == "5"


@settings(max_examples=60, derandomize=True)
@given(
    st.sampled_from(REPLIES_THAT_GIVE_72 + REPLIES_WITHOUT_NUMBER),
    st.sampled_from([". The answer is $5.", "\nAnswer: -5", "\n#### 5", "\nA: 2019"]),
)
def test_fast_path_agrees_with_reader(head, ending):
    reply = head + ending
    assert extract_number_answer(reply, QUESTION) == NumberReader(QUESTION).extract_answer(reply)


def test_ambiguous_reply_lists_numbers():
    assert extract_number_answer("It's either 41 or 42.").candidates == ("41", "42")


@settings(max_examples=60, derandomize=True)
@given(st.lists(st.sampled_from(REPLIES_THAT_GIVE_72) | st.text("0123-.,$%*( \n"), max_size=4))
def test_extracted_number_is_always_finite(fragments):
    value = extract_value("".join(fragments))
    assert value is None or value.is_finite()


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit", ["answer is 1 ", "\\boxed{", "**1** ", "1", "(1", "1. ", "wait, 1"]
)
def test_number_extraction_time_is_linear(unit):
    start_seconds = time.process_time()
    extract_value("x " + unit * (1_000_000 // len(unit)))
    assert time.process_time() - start_seconds < 2
