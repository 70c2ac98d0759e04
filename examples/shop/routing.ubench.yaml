name: routing
description: Sends each customer's message to the right team.
system: {file: prompt.txt}
examples:
  - {question: The kettle leaks and I would like a refund., answer: {label: refund}}
  - {question: Do you sell gift cards?, answer: {label: other}}
  - {question: Where is the lamp I ordered?, answer: {label: delivery}}
  - {question: How can I update my e-mail address?, answer: {label: other}}
  - {question: My books are late. When are they coming?, answer: {label: delivery}}
  - {question: Pay me back for this useless toaster., answer: {label: refund}}
  - {question: Still waiting for the box you posted., answer: {label: delivery}}
data: {test: routing.jsonl}
generation: {max_new_tokens: 16}
checks: [label, format]
gates:
  format: all
  label:
    - 0.7
    - {baseline: routing.baseline.json}
