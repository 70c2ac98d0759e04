data: {test: many.csv}
checks: [equals]
