system: Reply with billing, shipping or technical.
data: {test: {file: tickets.csv, question: Ticket, answer: Team}}
checks: [label]
gates: {label: 0.9}
