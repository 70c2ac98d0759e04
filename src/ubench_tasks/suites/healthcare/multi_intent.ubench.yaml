name: multi_intent
description: Lists every request in a message, each with a confidence.
groups: [healthcare, ubench]
system: |-
  You route messages that patients send to their doctor's practice. A message can hold several requests. Reply with one JSON object and nothing else. Its key "labels" lists every label that applies, once, each with a "confidence" from 0 to 1.
  - "emergency": somebody is in danger now.
  - "refill": the message asks for more of a prescribed medicine.
  - "referral": it asks to be sent to a specialist, therapist or outside service.
  - "other": it holds a separate request or question of any other kind.
  _P_ stands for a medicine's name and _B_ for a body part.
examples:
  - question: Another month of _P_ please, and is there somewhere to lock a bicycle outside your building?
    answer: {labels: [{label: refill, confidence: 0.9}, {label: other, confidence: 0.8}]}
  - question: The diving school wants me seen by a hyperbaric doctor, so put me forward to one.
    answer: {labels: [{label: referral, confidence: 0.9}]}
  - question: A stray crossbow bolt just went through the archery coach. Please also refer him to a trauma counsellor.
    answer: {labels: [{label: emergency, confidence: 1.0}, {label: referral, confidence: 0.7}]}
  - question: Will the _P_ on my elbow stain a wool jumper?
    answer: {labels: [{label: other, confidence: 0.9}]}
data: {test: multi_intent.jsonl, train: multi_intent.train.jsonl}
recipe: [chatbot.recipe.yaml, multi_intent.recipe.yaml]
generation: {max_new_tokens: 96}
checks:
  - label_set: {name: label}
  - set_precision
  - set_recall
  - format
gates: {label: 0.8, set_precision: 0.9, set_recall: 0.9}
