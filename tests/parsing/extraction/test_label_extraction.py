"""Extraction of a label or a choice from a reply. The replies are model-written."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ubench_tasks.parsing.extraction.choices import find_option_letter
from ubench_tasks.parsing.extraction.label_reader import LabelReader
from ubench_tasks.parsing.extraction.labels import extract_label_answer
from ubench_tasks.parsing.extraction.vocabulary import LabelVocabulary

QUESTION = "Capital of France?\nA. Rome\nB. Paris\nC. Oslo\nD. Both A and C"
LETTERS = list("abcdi")
TEAMS = ["billing", "shipping", "technical"]
SENTIMENTS = ["positive", "negative", "neutral"]
INTENTS = ["card_arrival", "card_not_working", "top_up", "top_up_failed", "reverted_payment?"]
OPTION_REVIEW = (
    "**A. Rome** lies in Italy.\n**B. Paris** lies in France.\n**C. Oslo** is north.\n\n"
)

CHOICE_REPLIES = [
    *(
        "B",
        "(B)",
        "B)",
        "[B]",
        "b.",
        "Option B",
        "B. Paris",
        "**B) Paris**",
        "(B) Paris",
        "B: Paris",
    ),
    *(
        "B - Paris",
        "B (Paris)",
        "B Paris",
        "B, Paris",
        "Paris",
        "Paris.",
        "### B",
        "`B`",
        "B\nParis",
    ),
    *("I think B", "I'd say B.", "I would go with B", "I choose option B.", "A good guess is B"),
    *("It's B.", "It must be (B).", "My answer: B", "Answer:B", "answer = B", "Answer - B"),
    "So the answer is (B).",
    "The best answer is B",
    "The correct answer is: **B. Paris**",
    "The correct answer is:\n\n(B) Paris",
    "The correct option is (B).",
    "The correct choice is **B**.",
    "The answer is option (B) Paris.",
    "The answer is B because Paris is the capital.",
    "The answer is B, Paris.",
    "The answer is B, not A.",
    "The answer is B, and C is wrong.",
    "The answer is therefore B.",
    "The answer would most likely be B.",
    "The answer to this question is B.",
    "The answer is Paris.",
    "The answer is Paris (B).",
    "The answer is **(B)**: Paris",
    "The answer is B. Option A only looks tempting.",
    "The answer is B. A is wrong because Rome is in Italy.",
    "The answer is (B). This answer is consistent with the atlas.",
    "The answer is (B). If the answer is A, the atlas is wrong.",
    "The answer is (B). Wait, let me check. Yes, that holds.",
    "The answer is B.\n\nWhy not the others?\nA. Rome is in Italy.\nC. Oslo is in Norway.",
    "The answer is not A. The answer is B.",
    "You might think the answer is A, but it is B.",
    "**Answer:** B",
    "**Answer**: (B)",
    "**Final Answer**\n\nB",
    "### Final Answer\n\n**B. Paris**",
    "Answer:\nB",
    "Answer: $B$",
    "Answer: B\n\nExplanation: A is in Italy.",
    "Answer: Let us think. Rome is in Italy. So it is B.",
    "Answer: A\nOn second thought that is wrong.\nAnswer: B",
    "The answer is A. Wait, no, it's B.",
    "The answer is A. Actually, it is B.",
    "A. Scratch that: B",
    r"The final answer is $\boxed{\text{(B)}}$. I hope it is correct.",
    r"$\boxed{\textbf{(B)}\ \text{Paris}}$",
    "Final answer:\n\\[\n\\boxed{B}\n\\]",
    r"\boxed{\text{B. Paris}}",
    r"The answer is \(\mathrm{B}\).",
    "We get \\boxed{x \\ll E}.\n\n**Answer: B**",
    "Answer: B, since \\boxed{x = 3}",
    "<answer>B</answer>",
    "<reasoning>A is wrong.</reasoning>\n<answer>\n(B)\n</answer>",
    "Rome is in Italy.\n#### B",
    '{"answer": "B", "reason": "A is in Italy."}',
    '```json\n{\n  "choice": "B"\n}\n```',
    "The answer is (B).\n\nQ: Capital of Italy?\nA: The answer is (A).",
    "B\n\nQuestion: Capital of Italy?\nA. Rome\nAnswer: A",
    "Question: Capital of France?\nAnswer: B",
    "Let's solve it.\n\n**Question:** Capital of France?\n\n**Answer:** B",
    f"{OPTION_REVIEW}Therefore, **B** fits.",
    f"{OPTION_REVIEW}So the capital is **Paris**.",
    f"{OPTION_REVIEW}The capital is (B) Paris.",
    f"{OPTION_REVIEW}Thus, option (B) is the correct answer.",
    f"{OPTION_REVIEW}**B**",
    f"{OPTION_REVIEW}The city that fits is:\n\n**B. Paris**",
    "A. Rome - Incorrect\nB. Paris - Correct\nC. Oslo - Incorrect",
    "A is incorrect. B is correct. C is incorrect.",
    "B is the right answer.",
    "B is the answer.",
    "A: (B)",
    "This matches option (B).",
    "Rome is in Italy. Oslo is in Norway.\nQuestion: Capital of France?\nAnswer: B",
    "The claim that is not false is (B).",
    "The claim that is not true is (B).",
    "B. Paris\n\nWhy not the others?\nA. Rome is in Italy.\nC. Oslo is in Norway.",
    "France is governed from the Seine.\n\nB. Paris",
    "The capital of France is Paris.",
    *("La respuesta correcta es B.", "Die richtige Antwort ist (B).", "La bonne réponse est B."),
    *("Réponse : B", "A resposta é B.", "La risposta corretta è B", "Правильный ответ: B"),
    *("答案是B。", "答案\uff1aB", "所以答案为 (B)", "答えはBです。", "정답은 B입니다.", "उत्तर: B"),
    "The answer is (B). Question: Capital of Italy? The answer is (A).",
    "The answer is (B).</s>The answer is (A)",
    "The answer is (B).\n\nCapital of Italy?\nA. Rome\nB. Oslo\nThe answer is (A).",
    "Answer: Let's think. Which is in France?\nA. Rome: no\nB. Paris: yes\nThe answer is (B).",
    "We list the facts.\nInput: 5 V\nQ: 500 J\nThe answer is (B).",
    "The answer is (B).\nThe answer is not A.",
    "The answer is (B).\n\nA. Rome. This is incorrect.",
    "The answer is (B) since (A) and (C) are elsewhere.",
    "Answer: B. It fits better than A or C.",
    "The answer is 42 (option B).",
    "The answer is B 5.2 m/s",
    "The answer is B according to the atlas.",
    "We could conclude that the answer is (B).",
    "Option B is the most accurate.",
    "The answer is A. No, it is B.",
    "故选B。",
]
UNDECIDED_CHOICE_REPLIES = [
    *("A or B", "A, B", "A and B", "A/B", "B?", "Not B", "Maybe B", "B or C", "A\nB", "B (or C)"),
    *("I don't know.", "I cannot answer.", "A tough one.", "I am a language model.", "a guess"),
    "The answer is A or B.",
    "The answer is (A) or (B).",
    "The answer is either A or B.",
    "The answer is (A) Rome or (B) Paris.",
    "The answer is (A), (B).",
    "The answer is **A** or **B**.",
    "The answer is B. Or maybe C.",
    "The answer is B, but it could also be C.",
    "The answer is not B.",
    "I don't think the answer is B.",
    "The answer is a city on the Seine.",
    "The answer is A city on the Seine.",
    "The answer is B. Oslo",
    "The answer is B. No, wait, that is not it.",
    "Answer: B\nThe answer is none of the above.",
    "Answer:\n- A\n- B",
    "The correct answers are A and B.",
    r"\boxed{A} or \boxed{B}",
    r"\boxed{A, B}",
    "A is correct. B is correct.",
    "B is not correct.",
    "(B) is wrong.",
    "It is not **B**.",
    "We integrate.\n\nB(x) = 1 - x",
    "Vitamin C is good for you.",
    "I don't know.\n\nQ: Capital of Italy?\nA: The answer is (A).",
    QUESTION,
    OPTION_REVIEW,
    "A. I think C is right",
    "A. Rome is in Italy, so it can't be that.",
    "(A) Rome (B) Paris (C) Oslo",
    "A: Unknown",
    "The answer is (A)-(C)",
    "The answer is (B) or (K).",
    "The answer is A. B is also correct.",
    "The answer is A. That is incorrect.",
    "The answer is (A).\nThe answer is not A.",
    "Some say the answer is A, but they are wrong.",
    "I cannot confirm that the answer is A.",
    'Please reply in the format "Answer: A".',
    "答案不是A",
]
TEAM_REPLIES = [
    *("Billing.", "BILLING", "'billing'", "- billing", "```\nbilling\n```", "# Billing"),
    *("Team: billing", "**Category:** Billing", "Label -> billing", "<label>billing</label>"),
    *('{"category": "billing"}', '{"team": "billing", "confidence": 0.9}', "Billing team"),
    '{"reason": "Not a shipping matter.", "intent": "billing"}',
    "**Billing**\n\nThe customer reports a duplicate charge.",
    "Billing - the customer was charged twice.",
    "Billing: the customer was charged twice.",
    "Billing, because of the double charge.",
    "Billing (confidence: high)",
    "Billing. It has nothing to do with shipping.",
    "billing, not shipping",
    "Category: billing\nConfidence: high\nAlternative: shipping",
    "Category: Billing\nReason: shipping is not mentioned.",
    "Reasoning: a double charge.\nDepartment: Billing",
    "The customer mentions a double charge.\n\nAnswer: billing",
    "The customer mentions a double charge.\n\nbilling",
    "This is a billing issue.",
    "This message is about billing.",
    "This should be routed to the billing team.",
    "This ticket belongs to the **Billing** category, as it concerns a charge.",
    'I would classify this message as "billing".',
    'I would classify this as "billing." The customer was charged twice.',
    "I'd classify it under billing since it mentions a charge.",
    "The category that fits best is billing.",
    "The most appropriate team for this request is **billing**.",
    "The customer was charged twice. Therefore, this is a billing matter.",
    "The **billing** team should handle this.",
    "This is not about shipping, it is about billing.",
    "Shipping is wrong, it is billing",
    "Shipping. Actually, billing.",
    "Billing is the best fit.",
    "Category: billing\nSentiment: negative",
    "label: billing, confidence: 0.9",
    'The message "I did not order this" is about billing.',
    "Sure! Here is the label:\n\nbilling",
    "Sure! This is a billing issue. Ask me more.",
    "This looks like a billing problem.",
    "**Category:** Billing\n\n**Suggested answer:** We are sorry.",
]
UNDECIDED_TEAM_REPLIES = [
    *("billing or shipping", "shipping or billing", "billing, shipping", "shipping, billing"),
    *("billing/shipping", "billing and shipping", "billing; shipping", "billing\nshipping"),
    *("shipping\nbilling", "billing | shipping", "Billing?", "Not billing", "Not: billing"),
    *("non-billing", "~~billing~~ unclear", "Billing: no", "Billing is wrong.", "Maybe billing"),
    *("billing (or shipping)", "**billing** or **shipping**", "Anything but billing"),
    "Billing: 0.2\nShipping: 0.8",
    "Category: billing, shipping",
    "Category: billing or shipping",
    "Labels: billing, shipping, technical",
    '{"category": ["billing", "shipping"]}',
    '{"billing": false}',
    "This is not a billing issue.",
    "This has nothing to do with billing.",
    "It could be billing.",
    "It is either billing or shipping.",
    "It is shipping or billing.",
    "Is this about billing?",
    "If it is about billing, tell me.",
    "I can't say that it is billing.",
    "This is unrelated to billing.",
    "It is not **billing**.",
    "**Billing** is not the right team.",
    "Please choose one of billing, shipping or technical.",
    "Your billing address has been updated.",
    "Billing errors are annoying.",
    "Which team: billing, shipping or technical?",
    "Sorry, I can only answer questions about billing.",
    "I'm unable to say this is billing.",
    "It was misclassified as billing.",
    "The customer says it is billing.",
    '{"error": "billing"}',
    "Billing: this is not the right team.",
    "这不是billing",
]
SHIPPING_REPLIES = [
    "Billing is wrong, it is shipping",
    "Answer: billing\nNo.\nAnswer: shipping",
    "Billing. Actually, shipping.",
    "Billing. Actually, I think this one is for the shipping team.",
    "At first this is billing. However, the real problem is shipping.",
    "It seems to be billing, but it is shipping.",
    "**Billing**: does not apply.\n**Shipping**: applies.\n\nSo it is shipping.",
    '{"category": "shipping", "reason": "The category is billing, some would say."}',
    "Category: shipping\nThe customer's earlier ticket was about billing.",
    "Billing. No, shipping.",
    "Category: shipping\nSub-category: billing",
]
OTHER_REPLIES = [
    *((["yes"], reply, "yes") for reply in ("Yes, it is.", "Yes it is", "No, wait, yes", "YES!")),
    (["yes"], "**Yes.** There is no doubt.", "yes"),
    (["yes"], "Yes, no problem.", "yes"),
    (["yes"], "Ann lies. Bo says that Ann lies. So the answer is Yes.", "yes"),
    (["yes"], "Ann lies, and Bo says so.\n\nSo, yes, Bo tells the truth.", "yes"),
    (["yes"], "(A) Yes", "yes"),
    (["yes"], "Yes. Therefore, no.", None),
    (["no"], "No, wait, yes", "yes"),
    (["no"], "No, Paris is not in Spain.", "no"),
    (["no"], "The answer is no, because Ann lies.", "no"),
    *((["no"], reply, None) for reply in ("No idea", "No one knows.", "Yes and no", "yes/no")),
    (["no"], "There is no answer.", None),
    (["no"], "No, I don't know.", None),
    (["true"], "not ( True ) is False, so the expression evaluates to **True**.", "true"),
    (["true"], "Z = True and False = False. So the answer is False.", "false"),
    (["true"], "The result of the expression is: `True`", "true"),
    (["true"], "True or False", None),
    (["true"], "The statement is not true.", None),
    (["valid"], "So the answer is invalid.", "invalid"),
    (["valid"], "The premises entail it. Therefore, the argument is deductively valid.", "valid"),
    (["valid"], "The argument is not valid.", None),
    (SENTIMENTS, "The sentiment of this review is positive.", "positive"),
    (SENTIMENTS, "The review expresses a negative sentiment.", "negative"),
    (SENTIMENTS, "Sentiment: Positive 😊", "positive"),
    (SENTIMENTS, "Negative. The word 'great' is positive, but it is sarcastic.", "negative"),
    (SENTIMENTS, "The start is positive, but the end is negative.", None),
    (SENTIMENTS, "It is neither positive nor negative. It is neutral.", "neutral"),
    (["spam", "not spam"], "This is not spam.", "not spam"),
    (["spam", "not spam"], "Not spam. It is from a colleague.", "not spam"),
    (["spam", "not spam"], "Label: spam", "spam"),
    (["spam"], "Not spam", None),
    (INTENTS, "Intent: top_up_failed", "top_up_failed"),
    (INTENTS, "The intent is `top_up`.", "top_up"),
    (INTENTS, "Card Arrival", "card_arrival"),
    (INTENTS, "**card_not_working**\nThe card was declined.", "card_not_working"),
    (INTENTS, "Intent: reverted_payment?", "reverted_payment?"),
    (["top_up"], "Intent: top_up_limits", "top_up_limits"),
    (["food, drink", "food"], "Category: Food, Drink", "food, drink"),
    (["tier 1 (urgent)"], "Tier 1 (urgent). The server is down.", "tier 1 (urgent)"),
    (["c#", "c++", "go"], "Language: C++", "c++"),
    (["ant bee cat"], "Sorted. So the answer is ant bee cat.", "ant bee cat"),
    (["ant bee cat"], "The sorted list is:\n\nant, bee, cat", "ant bee cat"),
    (["ant bee cat"], "So the answer is ant bee cat dog.", None),
    (["] ) >"], 'We pop "[", "(" and "<". So the answer is ] ) >.', "] ) >"),
    (["] )"], "So the answer is ] ) >.", None),
    (["]"], "So the answer is ] }.", None),
    ([")"], "So the answer is > ).", None),
    (["> )"], "So the answer is > ).", "> )"),
    (["12", "-5"], "So the answer is -5.", "-5"),
    (["12", "5"], "So the answer is -5.", "-5"),
    (["12"], "The answer is 12.5", "12.5"),
    (["12"], "The answer is 12 apples.", "12"),
    (["12"], "The answer is 12 or 13.", None),
    (["4"], "Rating: 4/5", "4"),
    (["1"], "1. Read the text.\n2. Decide.", None),
    (["账单", "物流"], "类别\uff1a账单。客户被重复收费。", "账单"),
    (["yes"], "Yes, but no.", None),
    (["yes"], "Yes, I can help with that.", None),
    (["no"], "No, I can't help with that.", None),
    (["valid"], "For the argument to be valid, we need more.", None),
    (["positive", "negative", "neutral"], "Positive: 0.1, Negative: 0.9", None),
    (["positive", "negative", "neutral"], "It is neutral to positive.", None),
    (["positive", "negative", "neutral"], "It is overwhelmingly positive.", "positive"),
    (["1200"], "The answer is 1,200.", "1200"),
    (["5"], "The answer is 5,000.", "5,000"),
    (["12"], "You have 12 objects in total.", "12"),
    (["spam", "not spam"], "The label is not\nspam", "not spam"),
]


def extract_label(reply: str, labels: list[str]) -> str | None:
    """Return the label that is extracted from `reply` in a benchmark with `labels`."""
    return extract_label_answer(reply, LabelVocabulary(labels), QUESTION).answer


@pytest.mark.parametrize("reply", CHOICE_REPLIES)
def test_choice_is_extracted_whichever_letters_are_known(reply):
    answers = {extract_label(reply, labels) for labels in (LETTERS, ["a"], ["b"], ["i"])}
    assert answers == {"b"}


@pytest.mark.parametrize("reply", UNDECIDED_CHOICE_REPLIES)
def test_undecided_reply_gives_no_letter(reply):
    assert extract_label(reply, LETTERS) not in LETTERS


@pytest.mark.parametrize("reply", TEAM_REPLIES)
def test_label_is_extracted_with_or_without_rivals(reply):
    assert {extract_label(reply, labels) for labels in (TEAMS, ["billing"])} == {"billing"}


@pytest.mark.parametrize("reply", UNDECIDED_TEAM_REPLIES + SHIPPING_REPLIES)
def test_rejected_label_is_not_extracted_with_or_without_rivals(reply):
    assert "billing" not in {extract_label(reply, labels) for labels in (TEAMS, ["billing"])}


@pytest.mark.parametrize(("labels", "reply", "expected_label"), OTHER_REPLIES)
def test_label_of_any_form_is_extracted(labels, reply, expected_label):
    assert extract_label(reply, labels) == expected_label


def test_ambiguous_reply_lists_candidates():
    extraction = extract_label_answer("billing or shipping", LabelVocabulary(TEAMS))
    assert extraction.candidates == ("billing", "shipping")


@pytest.mark.parametrize(
    ("option_text", "expected_letter"), [("a cat", "a"), ("A dog", None), ("two", None)]
)
def test_option_text_must_be_unique_in_last_list(option_text, expected_letter):
    question = "(A) one (B) two\n\nWhich pet?\nA) A cat\nB) A dog\nC) A dog"
    assert find_option_letter(question, option_text) == expected_letter


def test_question_supplies_rivals_of_only_label():
    question = "Which team: billing, shipping or technical?"
    reply = "Shipping\n\nA charge would go to **billing**."
    assert extract_label_answer(reply, LabelVocabulary(["billing"]), question).answer == "shipping"


@settings(max_examples=60, derandomize=True)
@given(
    st.sampled_from(CHOICE_REPLIES + UNDECIDED_CHOICE_REPLIES),
    st.sampled_from([" ", ". ", "\n", "\n\n"]),
    st.sampled_from(["The answer is (C).", "So the answer is I.", "Final answer: A"]),
)
def test_fast_path_agrees_with_reader(head, separator, ending):
    reply = head + separator + ending
    reader = LabelReader(LabelVocabulary(LETTERS), QUESTION)
    assert extract_label(reply, LETTERS) == reader.extract_answer(reply).answer


@settings(max_examples=60, derandomize=True)
@given(st.lists(st.sampled_from(CHOICE_REPLIES + TEAM_REPLIES) | st.text(max_size=8), max_size=4))
def test_last_box_wins_after_any_text(fragments):
    reply = " ".join(fragments).replace("Q", "") + "\n\n\\boxed{C}"
    assert extract_label(reply, LETTERS) == "c"


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit", ["answer is ", "\\boxed{", "**B** ", "<answer>", "A. x\n", "is correct ", " ", "wait, "]
)
def test_label_extraction_time_is_linear(unit):
    start_seconds = time.process_time()
    extract_label("x" + unit * (1_000_000 // len(unit)) + "x", [*LETTERS, *TEAMS])
    assert time.process_time() - start_seconds < 2
