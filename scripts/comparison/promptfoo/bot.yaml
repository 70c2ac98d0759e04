prompts: ["Answer from the passage alone. {{context}} {{question}}"]
providers: [openai:chat:bot]
tests: file://handbook.csv
defaultTest:
  assert:
    - {type: llm-rubric, value: "Says nothing beyond this passage: {{context}}", provider: openai:chat:judge}
    - {type: javascript, value: "output.includes('know') === context.vars.answer.includes('know')"}
