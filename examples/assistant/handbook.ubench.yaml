name: handbook
description: Finds the right passage, and answers from it.
system: Answer in one short sentence.
data: {test: handbook.jsonl}
# With `retrieved`, a case's context is what the assistant must find, and is not sent to it.
checks: [contains, grounded, retrieved]
gates: {contains: all, grounded: all, retrieved: 1}
