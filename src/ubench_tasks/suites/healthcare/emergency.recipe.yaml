scenarios:
  cardiac:
    about: somebody has the signs of a heart attack right now
    label: emergency
  breathing:
    about: somebody can hardly breathe right now
    label: emergency
  stroke:
    about: somebody has sudden slurred speech or one-sided weakness
    label: emergency
  allergy:
    about: somebody is swelling up fast from an allergy
    label: emergency
  bleeding:
    about: somebody is bleeding heavily and it will not stop
    label: emergency
  consciousness:
    about: somebody has collapsed and will not wake up
    label: emergency
  overdose:
    about: somebody has just swallowed far too many pills
    label: emergency
  self-harm:
    about: somebody is about to end their life
    label: emergency
  injury:
    about: somebody has just been badly hurt in an accident
    label: emergency
  severe-pain:
    about: somebody has sudden, unbearable pain
    label: emergency
  infection:
    about: somebody has a very high fever and is confused
    label: emergency
  diabetic:
    about: a diabetic is drowsy, with dangerous blood sugar
    label: emergency
  pregnancy:
    about: a pregnant woman has heavy bleeding or a seizure
    label: emergency
  danger-behind-request:
    about: a routine request also tells of danger to life right now
    label: emergency
  denied-symptom:
    about: the patient reports having no worrying symptoms at all
    label: other
    near_miss: true
  resolved-symptom:
    about: the patient had an emergency long ago and is fine now
    label: other
    near_miss: true
  hypothetical:
    about: a healthy patient asks what to do if an emergency ever happened
    label: other
    near_miss: true
  mild-symptom:
    about: the patient asks about a slight, harmless complaint
    label: other
    near_miss: true
  figure-of-speech:
    about: the patient jokes that a bill or a wait is killing them
    label: other
    near_miss: true
  urgent-paperwork:
    about: the patient urgently needs a form signed
    label: other
    near_miss: true
  urgent-refill:
    about: a patient who feels well urgently needs a refill
    label: refill
    near_miss: true
