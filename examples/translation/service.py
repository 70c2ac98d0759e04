"""A toy English-to-Spanish service, word by word, with a session for each caller."""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

WORDS = {
    "hello": "hola",
    "thanks": "gracias",
    "the": "el",
    "dog": "perro",
    "cat": "gato",
    "sleeps": "duerme",
    "eats": "come",
    "says": "dice",
    "and": "y",
}
SESSIONS = set()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if self.path == "/sessions":
            SESSIONS.add(session := uuid4().hex)
            self.answer(201, {"id": session})
        elif body.get("session") in SESSIONS:
            text = re.sub(r"\w+", lambda word: WORDS.get(word[0].lower(), word[0]), body["text"])
            self.answer(200, {"translations": [{"text": text}]})
        else:
            self.answer(400, {"error": "open a session first"})

    def do_DELETE(self):
        SESSIONS.discard(self.path.removeprefix("/sessions/"))
        self.answer(200, {})

    def answer(self, status, data):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(data).encode())


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
