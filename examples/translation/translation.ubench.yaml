name: translation
description: Translates short English sentences, and keeps their punctuation.
data: {test: translation.jsonl}
checks: [equals, bleu, latency]
gates:
  equals: all
  latency: {max: 2, quantile: 0.95}
