name: emergency
description: Spots danger in a patient's message, and raises no alarm at look-alikes.
groups: [healthcare, ubench]
system: {file: chatbot.txt}
examples: {file: chatbot.examples.jsonl}
data: {test: emergency.jsonl, train: emergency.train.jsonl}
recipe: [chatbot.recipe.yaml, emergency.recipe.yaml]
generation: {max_new_tokens: 48}
checks: [label, placeholders, exact, format, recall: emergency, false_alarm: emergency]
gates: {label: 0.9, recall: 0.98, exact: 0.8}
