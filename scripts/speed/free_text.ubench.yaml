name: free_text
description: For timing only. Long replies, and no prompt but the chat template's own.
data: {test: ../../src/ubench_tasks/suites/healthcare/other.jsonl}
generation: {max_new_tokens: 128}
checks: [label]
