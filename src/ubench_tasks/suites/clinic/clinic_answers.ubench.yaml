name: clinic_answers
description: Answers from the given passages alone, and declines where they hold no answer.
groups: [clinic]
system: {file: clinic_answers.txt}
prompt: |
  Passages:
  {{ context }}

  Question: {{ question }}
data: {test: clinic_answers.jsonl}
generation: {max_new_tokens: 96}
checks: [grounded, refuses]
gates: {grounded: 0.85, refuses: 0.9, case_checks: 0.9}
