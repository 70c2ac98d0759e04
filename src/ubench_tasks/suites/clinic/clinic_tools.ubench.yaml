name: clinic_tools
description: Calls the right tool with the right arguments, and none where none is right.
groups: [clinic, ubench]
system: {file: clinic_tools.txt}
tools: {file: clinic_tools.json}
data: {test: clinic_tools.jsonl}
generation: {max_new_tokens: 160}
checks: [tool_calls]
gates: {tool_calls: 0.9}
