"""A stand-in for a deployed router. `python helpdesk.py` serves it on port 8123, or `PORT`."""

import json
import os
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORDS = {
    "shipping": "parcel|package|courier|deliver|ship|tracking|order|box",
    "billing": "charge|invoice|price|pay|paid|money|fee|refund",
}


def route(ticket):
    return next((team for team, words in WORDS.items() if re.search(words, ticket)), "technical")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        ticket = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"routing": {"team": route(ticket)}}).encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("PORT", 8123))), Handler).serve_forever()
