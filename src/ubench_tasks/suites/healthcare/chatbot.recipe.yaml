# What the recipes of the healthcare benchmarks share.
prompts:
  system: >-
    You write messages that patients send to their doctor's practice. Write as the patient or a
    relative. Write only the message, in new words each time.
slots:
  prescription:
    placeholder: _P_
    words: [albuterol, amlodipine, amoxicillin, aspirin, atorvastatin, codeine, gabapentin,
            ibuprofen, insulin, levothyroxine, lisinopril, metformin, omeprazole, paracetamol,
            penicillin, prednisone, sertraline, tramadol, Tylenol, warfarin]
  body-part:
    placeholder: _B_
    words: [abdomen, ankle, arm, arms, chest, ear, elbow, eye, eyes, face, feet, finger, foot, hand,
            hands, head, heart, hip, jaw, knee, leg, legs, lips, lungs, neck, shoulder, skin,
            stomach, throat, tongue, wrist]
