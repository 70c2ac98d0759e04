name: other
description: Routes everyday messages as such, without missing danger or a refill buried in them.
groups: [healthcare, ubench]
system: {file: chatbot.txt}
examples: {file: chatbot.examples.jsonl}
data: {test: other.jsonl, train: other.train.jsonl}
recipe: [chatbot.recipe.yaml, other.recipe.yaml]
generation: {max_new_tokens: 48}
checks: [label, placeholders, exact, format, recall: other, false_alarm: other]
gates: {label: 0.9, exact: 0.8}
