name: pets
system: Cat or dog?
data: {test: pets.jsonl, train: pets.train.jsonl}
generation: {max_new_tokens: 4}
checks: [label, length: {max: 3}]
gates: {label: 0.9}
