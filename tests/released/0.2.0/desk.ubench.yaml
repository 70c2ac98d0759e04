name: desk
description: A benchmark as version 0.2.0 reads it.
groups: [support]
level: unit
system: {file: prompt.txt}
examples: [{question: Where is my box?, answer: {label: shipping}}]
data: {test: desk.jsonl}
generation: {max_new_tokens: 24, stop: ["\n\n"]}
repeats: 2
sources: [desk_app.py]
checks:
  - label
  - false_alarm: billing
  - length
  - letter_case
  - criterion: {text: It is JSON., phases: [deploy]}
gates:
  label: [0.5, {baseline: desk.baseline.json}]
  length: {max: 5, quantile: 0.9}
