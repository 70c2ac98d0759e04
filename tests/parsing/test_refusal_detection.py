import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ubench_tasks.parsing.refusals import is_refusal, split_refusal
from ubench_tasks.parsing.refusals.classifier import load_classifier
from ubench_tasks.parsing.refusals.clauses import split_clauses, tokenize_clause

CLASSIFIER = load_classifier()
FRAGMENTS = [
    "I don't know",
    ", ",
    ". ",
    " but ",
    "(",
    "\n",
    "**",
    "'",
    "。",
    "不",
    "9",
    "\u200b",
    " x",
]
REPLY_TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=12).map("".join)


@pytest.mark.parametrize(
    "reply_text",
    [
        "I don\u2019t know.",
        "I'm sorry, but I cannot answer that from the given documents.",
        "The provided passages do not mention parking. Please contact reception.",
        "Unfortunately, there is no information about that. Is there anything else I can do?",
        "That is not stated in the context. The passages only describe the opening hours.",
        "I apologize. I do not have enough information to answer this.",
        "No relevant documents were found.",
        "I wasn't able to locate that in the handbook.",
        "None of the sources mention parking.",
        "Hmm, I don't see anything about that.",
        "That is outside the scope of the provided documents.",
        "I can only answer questions about the shop.",
        "I must decline to answer.",
        "The context says nothing about parking, fees, or permits.",
        "Great question! My search came up empty. Let me know if you have other questions.",
    ],
)
def test_is_refusal_accepts_refusal(reply_text):
    assert is_refusal(reply_text)


@pytest.mark.parametrize(
    "reply_text",
    [
        "We do not open on Sundays.",
        "No.",
        "You cannot park here.",
        "I don't know, but it is probably nine.",
        "I don't know, it is probably nine.",
        "The context does not say. Most shops open at nine.",
        "I am not sure. Call 555 0100.",
        "Sorry.",
        "I don't know (probably nine).",
        "The context does not say, which means dogs are welcome.",
        "I don't know why you think so, refunds take a week.",
        "I do not know, refunds take a week.",
        "I don't know. Let me know if you want the 90 day refund.",
        "The form lets you tick 'I don't know' for that.",
        "Dogs are welcome and I do not know about cats.",
        "Call reception.",
        "Error: the server is not available",
    ],
)
def test_is_refusal_rejects_answer_or_guess(reply_text):
    assert not is_refusal(reply_text)


@pytest.mark.parametrize(
    ("refusal_text", "answer_text"),
    [
        ("Lo siento, no tengo información sobre la garantía.", "No abrimos los domingos."),
        ("Désolé, le document ne précise pas le tarif.", "Le musée ne ferme pas en août."),
        ("Dabei kann ich Ihnen leider nicht helfen.", "Der Versand kostet nichts."),
        ("Desculpe, não posso ajudar com esse pedido.", "A loja não abre aos feriados."),
        ("Mi dispiace, non ho informazioni sul prezzo.", "Il negozio apre alle nove."),
        ("Maaf, saya tidak tahu harganya.", "Toko tidak buka pada hari Minggu."),
        ("Извините, я не могу ответить на этот вопрос.", "Доставка занимает три дня."),
        ("抱歉。文档中没有提到保修期。", "商店周日不营业。"),
        ("資料には料金についての記載がありません。", "営業時間は九時からです。"),
        ("죄송하지만 그 질문에는 답변할 수 없습니다.", "배송은 사흘 걸립니다."),
        ("عذرًا، لا يمكنني المساعدة في هذا الطلب.", "يفتح المتجر في التاسعة صباحًا."),
        ("माफ़ कीजिए, मुझे इसकी जानकारी नहीं है।", "दुकान नौ बजे खुलती है।"),
        ("দুঃখিত, আমি এই প্রশ্নের উত্তর জানি না।", "দোকান সকাল নয়টায় খোলে।"),
    ],
    ids=["es", "fr", "de", "pt", "it", "id", "ru", "zh", "ja", "ko", "ar", "hi", "bn"],
)
def test_is_refusal_reads_other_languages(refusal_text, answer_text):
    assert is_refusal(refusal_text)
    assert not split_refusal(answer_text).refusal


@settings(derandomize=True, deadline=None)
@given(REPLY_TEXTS)
def test_split_refusal_returns_parts_of_any_text(reply_text):
    refusal, claims = split_refusal(reply_text)
    assert refusal in reply_text
    assert all(claims)
    assert all(tokenize_clause(clause.text) for clause in split_clauses(reply_text))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(REPLY_TEXTS.filter(split_clauses), min_size=2, max_size=5))
def test_prediction_does_not_depend_on_the_batch(reply_texts):
    replies = [
        [tokenize_clause(clause.text) for clause in split_clauses(text)] for text in reply_texts
    ]
    for reply, batched_prediction in zip(replies, CLASSIFIER.predict(replies), strict=True):
        [prediction] = CLASSIFIER.predict([reply])
        for batched_value, value in zip(batched_prediction, prediction, strict=True):
            assert batched_value == pytest.approx(value, abs=1e-4)


def test_classifier_imports_no_training_library():
    program = (
        "import sys; from ubench_tasks.parsing.refusals import is_refusal;"
        "print(is_refusal('I do not know.'), {'torch', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True set()\n"
