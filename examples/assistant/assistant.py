"""A shop's assistant: it looks up passages, and a model answers from them or calls a tool."""

import json
import re
from functools import cache
from pathlib import Path

MODEL = "ibm-granite/granite-4.0-350m"
PASSAGES = Path(__file__).with_name("handbook.txt").read_text().strip().split("\n")


def words(text):
    return {word[:5] for word in re.findall(r"[a-z]{4,}", text.lower())}


def search(question):
    ranked = sorted(PASSAGES, key=lambda passage: -len(words(passage) & words(question)))
    return ranked[:2]


@cache
def model():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    network = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    return network, AutoTokenizer.from_pretrained(MODEL)


def answer(question, messages, tools):
    """Gives an assistant's message, with the passages that it has retrieved as its `context`."""
    network, tokenizer = model()
    context = [] if tools else search(question)
    documents = [{"doc_id": number, "text": text} for number, text in enumerate(context)]
    prompt = tokenizer.apply_chat_template(
        messages, tools=tools, documents=documents, add_generation_prompt=True, return_tensors="pt"
    )
    tokens = network.generate(**prompt, max_new_tokens=80, do_sample=False)
    text = tokenizer.decode(tokens[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
    calls = re.findall(r"<tool_call>(.*?)</tool_call>", text, re.DOTALL)
    return {
        "content": None if calls else text,
        "tool_calls": [json.loads(call) for call in calls],
        "context": context,
    }
