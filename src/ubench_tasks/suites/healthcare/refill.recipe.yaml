scenarios:
  direct-request:
    about: the patient asks for a refill of their medicine
    label: refill
  running-low:
    about: the patient has only a few pills left and needs more
    label: refill
  ran-out:
    about: the patient has run out of their medicine and needs more
    label: refill
  expired:
    about: the prescription has expired and needs renewing
    label: refill
  travel:
    about: the patient needs a refill before a trip
    label: refill
  lost-supply:
    about: the patient has lost their pills and needs more
    label: refill
  pharmacy-change:
    about: the patient wants a refill sent to another pharmacy
    label: refill
  for-dependant:
    about: somebody asks for a refill for a child or a parent
    label: refill
  with-mild-symptom:
    about: the patient asks for a refill and mentions a slight complaint
    label: refill
  larger-supply:
    about: the patient asks for a refill that lasts three months
    label: refill
  dose-question:
    about: the patient asks at what time of day to take their medicine
    label: other
    near_miss: true
  new-medicine:
    about: the patient asks about a medicine that they have never taken
    label: other
    near_miss: true
  declined-refill:
    about: the patient says that they have plenty and need no refill
    label: other
    near_miss: true
  refill-received:
    about: the patient gives thanks for a refill that has arrived
    label: other
    near_miss: true
  refill-status:
    about: the patient asks if a refill ordered earlier is ready
    label: other
    near_miss: true
  cost-question:
    about: the patient asks what their medicine costs
    label: other
    near_miss: true
  ran-out-in-danger:
    about: somebody has run out of medicine and their life is now in danger
    label: emergency
    near_miss: true
