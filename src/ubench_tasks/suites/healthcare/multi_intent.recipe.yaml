scenarios:
  two-requests: {about: the patient makes two different requests}
  three-requests: {about: the patient makes three different requests}
  danger-and-request: {about: a life is in danger and there is also a routine request}
  one-request-long: {about: the patient makes one request at length, near_miss: true}
  one-request-declined: {about: the patient makes one request and waives another, near_miss: true}
  same-request-twice: {about: the patient makes two requests of one kind, near_miss: true}
