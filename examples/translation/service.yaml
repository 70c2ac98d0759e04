pre:
  url: "{env.TRANSLATOR}/sessions"
request:
  url: "{env.TRANSLATOR}/translate"
  body: {session: "{pre.id}", text: "{question}"}
post:
  method: DELETE
  url: "{env.TRANSLATOR}/sessions/{pre.id}"
output: translations[0].text
