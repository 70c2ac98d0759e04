request:
  url: http://127.0.0.1:8123/route
  body: {text: "{question}"}
output: routing.team
