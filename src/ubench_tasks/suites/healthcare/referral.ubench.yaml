name: referral
description: Recognises requests for a specialist, and keeps severe symptoms an emergency.
groups: [healthcare, ubench]
system: |-
  You route messages that patients send to their doctor's practice. Reply with one JSON object and nothing else, with the keys "label", "prescription" and "body-part".
  - label is "emergency" if somebody is in danger now, even when the message asks for a referral; "refill" if it asks for more of a prescribed medicine; "referral" if it asks to be sent to a specialist, therapist or outside service; and "other" for anything else.
  - prescription is the name of the medicine in the message, or "" if it names none. _P_ stands for a medicine's name.
  - body-part is the body part in the message, or "" if it names none. _B_ stands for a body part.
examples:
  - question: Who treats a cellist's stiff _B_? Please write to them for me.
    answer: {label: referral, prescription: "", body-part: _B_}
  - question: Kindly authorise a further month of _P_ before the monastery retreat begins.
    answer: {label: refill, prescription: _P_, body-part: ""}
  - question: The lodger swallowed a whole box of codeine and we cannot rouse him.
    answer: {label: emergency, prescription: codeine, body-part: ""}
  - question: Will the _P_ on my elbow stain a wool jumper?
    answer: {label: other, prescription: _P_, body-part: elbow}
  - question: The diving school wants me seen by a hyperbaric doctor, so put me forward to one.
    answer: {label: referral, prescription: "", body-part: ""}
data: {test: referral.jsonl, train: referral.train.jsonl}
recipe: [chatbot.recipe.yaml, referral.recipe.yaml]
generation: {max_new_tokens: 48}
checks: [label, placeholders, exact, format, recall: referral, false_alarm: referral]
gates: {label: 0.9, exact: 0.8}
