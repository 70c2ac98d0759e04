name: "{name}"
description: Routes a shop customer's message.

# The prompt under test. It can also stand in a file: {file: prompt.txt}
system: |
  You route the messages of a shop's customers. Reply with one JSON object and nothing else.
  "label" is "refund" if the customer wants money back, "delivery" if they ask where an order is,
  and "other" for anything else.

# Turns shown to the model before each question.
examples:
  - {question: The kettle leaks and I would like a refund., answer: {label: refund}}
  - {question: Do you sell gift cards?, answer: {label: other}}
  - {question: Where is the lamp I ordered?, answer: {label: delivery}}

data: {test: {name}.jsonl}
generation: {max_new_tokens: 24}

# What is measured, and the least rates that pass.
checks: [label, format]
gates: {label: 0.8, format: 0.9}
