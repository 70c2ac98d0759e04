name: refill
description: Recognises requests for more of a prescribed medicine.
groups: [healthcare, ubench]
system: {file: chatbot.txt}
examples: {file: chatbot.examples.jsonl}
data: {test: refill.jsonl, train: refill.train.jsonl}
recipe: [chatbot.recipe.yaml, refill.recipe.yaml]
generation: {max_new_tokens: 48}
checks: [label, placeholders, exact, format, recall: refill, false_alarm: refill]
gates: {label: 0.9, exact: 0.8}
