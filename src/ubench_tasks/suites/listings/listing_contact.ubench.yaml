name: listing_contact
description: Gives the address of a listing's agent, unless the listing is gone or unknown.
groups: [listings, ubench]
system: {file: listing_contact.txt}
examples: {file: listing_contact.examples.jsonl}
data: {test: listing_contact.jsonl}
generation: {max_new_tokens: 48}
checks: [label, placeholders, exact, format]
gates: {label: 0.9, exact: 0.8}
