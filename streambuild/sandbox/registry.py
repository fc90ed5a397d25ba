"""A schema registry in memory: the part of Confluent's REST API that serializers and ClickHouse use.

It checks neither a schema's syntax nor its compatibility with earlier versions.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote, urlsplit

Answer = tuple[int, Any]


class Registry(ThreadingHTTPServer):
    """Serves on a random loopback port, from a thread of its own."""

    def __init__(self, handler: "type[Handler] | None" = None) -> None:
        super().__init__(("127.0.0.1", 0), handler or Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # A schema's id is its place in this list, counted from 1. A subject lists the ids of its versions.
        self._schemas: list[dict[str, Any]] = []
        self._subjects: dict[str, list[int]] = {}
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, method: str, path: list[str], body: bytes) -> Answer:
        with self._lock:
            match method, path:
                case "GET", ["subjects"]:
                    return 200, list(self._subjects)
                case "GET", ["schemas", "ids", number]:
                    by_id = {str(id_): schema for id_, schema in enumerate(self._schemas, 1)}
                    return (200, by_id[number]) if number in by_id else _missing(40403, "Schema")
                case "POST", ["subjects", subject, "versions"]:
                    return self._register(subject, _schema(body))
                case _, ["subjects", subject, *_] if subject not in self._subjects:
                    return _missing(40401, "Subject")
                case "POST", ["subjects", subject]:
                    return self._look_up(subject, _schema(body))
                case "GET", ["subjects", subject, "versions"]:
                    return 200, [version["version"] for version in self._versions(subject)]
                case "GET", ["subjects", subject, "versions", wanted]:
                    versions = self._versions(subject)
                    named = {str(each["version"]): each for each in versions} | {"latest": versions[-1]}
                    return (200, named[wanted]) if wanted in named else _missing(40402, "Version")
        return _missing(404, "Route")

    def _register(self, subject: str, schema: dict[str, Any]) -> Answer:
        if schema not in self._schemas:
            self._schemas.append(schema)
        ids, id_ = self._subjects.setdefault(subject, []), self._schemas.index(schema) + 1
        if id_ not in ids:
            ids.append(id_)
        return self._look_up(subject, schema)

    def _look_up(self, subject: str, schema: dict[str, Any]) -> Answer:
        same = (each for each in self._versions(subject) if self._schemas[each["id"] - 1] == schema)
        return (200, found) if (found := next(same, None)) else _missing(40403, "Schema")

    def _versions(self, subject: str) -> list[dict[str, Any]]:
        return [
            {"subject": subject, "version": version, "id": id_, **self._schemas[id_ - 1]}
            for version, id_ in enumerate(self._subjects[subject], 1)
        ]


class Handler(BaseHTTPRequestHandler):
    server: Registry

    def do_GET(self) -> None:
        status, answer = self.answer()
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def answer(self) -> Answer:
        path = [unquote(part) for part in urlsplit(self.path).path.split("/") if part]
        try:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return self.server.answer(self.command, path, body)
        except (ValueError, KeyError, TypeError):
            return 422, {"error_code": 42201, "message": "The body must be a JSON object with a `schema`"}

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps requests out of the sandbox's log."""


def _schema(body: bytes) -> dict[str, Any]:
    sent = json.loads(body)
    return {
        "schema": sent["schema"],
        "schemaType": sent.get("schemaType") or "AVRO",
        "references": sent.get("references") or [],
    }


def _missing(code: int, what: str) -> Answer:
    return 404, {"error_code": code, "message": f"{what} not found"}
