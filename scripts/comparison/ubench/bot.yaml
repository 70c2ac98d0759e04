system: Answer from the passage alone.
data: {test: handbook.csv}
checks: [grounded, refuses]
