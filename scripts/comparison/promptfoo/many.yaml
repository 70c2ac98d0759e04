prompts: ["{{question}}"]
providers: [file://instant.cjs]
tests: file://many.csv
defaultTest: {assert: [{type: equals, value: "{{answer}}"}]}
