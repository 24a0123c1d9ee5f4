"""A REST API of JSON documents, with ETags as RFC 9110 has them. It takes no keys."""

import hashlib
import json

from tests.connectors.scripted import Scripted


class Documents(Scripted):
    """`etags` is "strong", "weak" or None. Each of `meanwhile` is run with a write, just before it lands."""

    def __init__(self, documents, etags="strong"):
        super().__init__()
        self.documents, self.etags, self.writes, self.meanwhile = documents, etags, [], []

    def respond(self, request):
        if request.method != "GET" and self.meanwhile:
            self.meanwhile.pop(0)(request)
        return self.apply(request)

    def apply(self, request):
        if (stands := self.documents.get(request.target)) is None:
            return 404, b"", {}
        etag = f'"{hashlib.sha256(json.dumps(stands).encode()).hexdigest()}"'
        if request.method == "GET":
            return 200, stands, {"ETag": "W/" * (self.etags == "weak") + etag} if self.etags else {}
        if "If-Match" in request.headers and (request.headers["If-Match"], self.etags) != (etag, "strong"):
            return 412, b"", {}
        body = json.loads(request.body)
        self.writes.append(body)
        if request.method == "POST":
            stands.append(body | {"credit_id": f"c{len(stands) + 1}"})
            return 201, stands[-1], {}
        patched = {name: each for name, each in (stands | body).items() if each is not None}
        self.documents[request.target] = body if request.method == "PUT" else patched
        return 204, b"", {}
