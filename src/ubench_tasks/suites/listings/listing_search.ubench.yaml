name: listing_search
description: Finds the property listings that meet a request, and invents none.
groups: [listings, ubench]
system: {file: listing_search.txt}
examples: {file: listing_search.examples.jsonl}
data: {test: listing_search.jsonl}
generation: {max_new_tokens: 64}
checks: [label, placeholders, exact, format]
gates: {label: 0.9, exact: 0.8}
