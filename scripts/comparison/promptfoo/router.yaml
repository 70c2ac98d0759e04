prompts: ["Reply with billing, shipping or technical. {{Ticket}}"]
providers: [openai:chat:router]
tests: file://tickets.csv
defaultTest: {assert: [{type: equals, value: "{{Team}}"}]}
