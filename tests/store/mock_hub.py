"""The routes of the Hugging Face hub that a download uses, served on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REPOSITORY = "owner/name"


class MockHub(ThreadingHTTPServer):
    """One repository. `sent` lists each file's body that was sent: its path and first byte."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.branches, self.sent = {}, {}, []
        self.requests = 0
        self.token = None  # with one, the repository is gated
        self.status = None  # with one, every request gets it
        self.budget = None  # how many more bytes of large files are sent
        self.per_connection = None  # and how many on one connection
        self.ignore_ranges = self.corrupt = False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def push(self, files, branch="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit], self.branches[branch] = files, commit
        return commit

    def stop(self):
        self.shutdown()
        self.server_close()


def _is_large(path):
    return path.endswith((".safetensors", ".gguf"))


def _etag(path, data):
    return (hashlib.sha256 if _is_large(path) else hashlib.sha1)(data).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests += 1
        route = urlsplit(self.path).path
        match = re.fullmatch(rf"(?:/api/models)?/{REPOSITORY}(?:/(revision|tree|resolve)/([^/]+)(?:/(.+))?)?", route)
        if hub.status:
            return self.reply(hub.status)
        if match is None:
            return self.reply(404, {"X-Error-Code": "RepoNotFound"})
        revision = unquote(match[2] or "main")
        commit = hub.branches.get(revision, revision)
        if commit not in hub.commits:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[commit]
        if match[1] == "resolve":
            return self.send_file(commit, unquote(match[3]))
        if match[1] == "tree":
            return self.reply(200, body=json.dumps([self.describe(*file) for file in files.items()]).encode())
        info = {"id": REPOSITORY, "sha": commit, "safetensors": {"parameters": {"BF16": 32_000}, "total": 32_000}}
        return self.reply(200, body=json.dumps(info).encode())

    do_HEAD = do_GET

    def describe(self, path, data):
        entry = {"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
        large = {"lfs": {"oid": _etag(path, data), "size": len(data), "pointerSize": 130}}
        return entry | large if _is_large(path) else entry

    def send_file(self, commit, path):
        hub, data = self.server, self.server.commits[commit][path]
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        headers = {"X-Repo-Commit": commit, "ETag": f'"{_etag(path, data)}"'}
        start = int(self.headers["Range"][6:-1]) if self.headers["Range"] and not hub.ignore_ranges else 0
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        body, cut = data[start:], None
        if self.command == "GET":
            hub.sent.append((path, start))
            if _is_large(path):
                body = bytes(len(body)) if hub.corrupt else body
                cut = hub.per_connection
                if hub.budget is not None:
                    cut, hub.budget = hub.budget, max(0, hub.budget - len(body))
        return self.reply(206 if start else 200, headers, body, cut)

    def reply(self, status, headers=None, body=b"", cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def log_message(self, *arguments):
        pass
