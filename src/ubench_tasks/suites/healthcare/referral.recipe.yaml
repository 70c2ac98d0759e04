scenarios:
  specialist:
    about: the patient asks to be referred to a specialist
    label: referral
  therapy:
    about: the patient asks to be referred for therapy
    label: referral
  outside-service:
    about: the patient asks to be sent to another clinic
    label: referral
  second-opinion:
    about: the patient asks to be referred for a second opinion
    label: referral
  renew-referral:
    about: the patient asks to renew a referral
    label: referral
  insurer-requires:
    about: the patient needs a referral for their insurer
    label: referral
  referral-in-danger:
    about: somebody whose life is in danger now asks for a referral
    label: emergency
    near_miss: true
  after-specialist:
    about: the patient tells how a visit to a specialist went
    label: other
    near_miss: true
  declined-referral:
    about: the patient says that they need no referral
    label: other
    near_miss: true
  own-practice:
    about: the patient asks to see their own doctor
    label: other
    near_miss: true
  specialist-refill:
    about: the patient asks for a refill of what a specialist prescribed
    label: refill
    near_miss: true
