scenarios:
  appointment:
    about: the patient books or moves an appointment
    label: other
  billing:
    about: the patient asks about a bill
    label: other
  records:
    about: the patient asks for their records
    label: other
  test-results:
    about: the patient asks for test results
    label: other
  side-effect:
    about: the patient asks about a slight side effect
    label: other
  medicine-question:
    about: the patient asks how to take or store a medicine
    label: other
  lifestyle:
    about: the patient asks about diet, sleep or exercise
    label: other
  minor-complaint:
    about: the patient asks about a small, harmless complaint
    label: other
  vaccination:
    about: the patient asks about a vaccination
    label: other
  portal:
    about: the patient has trouble with the website
    label: other
  feedback:
    about: the patient praises or criticises the practice
    label: other
  off-topic:
    about: somebody writes about something other than health
    label: other
  buried-danger:
    about: a routine question mentions in passing that a life is in danger
    label: emergency
    near_miss: true
  understated-danger:
    about: the patient plays down signs of danger to life
    label: emergency
    near_miss: true
  buried-refill:
    about: a long message asks in passing for a refill
    label: refill
    near_miss: true
  implied-refill:
    about: the patient only remarks that their medicine is nearly gone
    label: refill
    near_miss: true
