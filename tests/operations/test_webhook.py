import json
import threading
from base64 import b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.operations.scenes import ran, write
from tests.support.databases import only

pytestmark = only("sqlite")
HOOK = {"webhook": "${HOOK}"}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.calls.append((self.path, self.headers["Authorization"], body.decode()))
        if self.server.status is None:
            # An answer that never ends, and never leaves the line quiet for long.
            with suppress(OSError):
                while not self.server.over.wait(0.1):
                    self.wfile.write(b"H")
            return
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.calls, server.status, server.over = [], 204, threading.Event()
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("HOOK", f"http://bot:s3cret%21@127.0.0.1:{server.server_port}/hooks/s3cret")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


def test_failures_call_the_webhook_and_successes_do_not(project, server):
    ran(project, health=HOOK)
    assert [project.cli(command).code for command in ("verify", "health")] == [0, 0] and server.calls == []
    project.data_files("api_log")[0].unlink()
    write(project, {"hot": "40d"}, HOOK)
    assert [project.cli(command).code for command in ("run", "verify", "health", "metrics")] == [3, 5, 3, 0]
    assert project.cli("run", "no_such_stream").code == 2
    assert {call[:2] for call in server.calls} == {("/hooks/s3cret", f"Basic {b64encode(b'bot:s3cret!').decode()}")}
    sent = [json.loads(body) for *_, body in server.calls]
    assert [(each["command"], each["exit_code"], *each["problems"][0].values()) for each in sent] == [
        ("run", 3, "api_log", "unapproved"),
        ("verify", 5, "api_log", "missing"),
        ("health", 3, "api_log", "run_failed"),
        ("run", 2, None, "policy"),
    ]
    assert "s3cret" not in str(sent) and str(project.folder) not in str(sent)


@pytest.mark.parametrize(("status", "told"), [(500, "HTTP 500"), (302, "redirects"), (None, "no answer in time")])
def test_a_webhook_that_fails_is_reported_without_its_url(project, server, caplog, status, told):
    server.status = status
    write(project, health=HOOK | {"webhook_timeout": "1s" if status is None else "1min"})
    result = project.cli("health", "--json")
    assert result.code == 3 and told in result.err and len(server.calls) == 1
    assert [problem["cause"] for problem in result.json["streams"]["api_log"]["problems"]] == ["ledger", "webhook"]
    assert "s3cret" not in result.out + result.err + str([vars(record) for record in caplog.records])


def test_a_webhook_that_cannot_be_called_is_reported(project, monkeypatch):
    monkeypatch.delenv("HOOK", raising=False)
    write(project, health=HOOK)
    assert "HOOK is not set" in project.cli("health").err
    assert "HOOK is not set" in project.cli("health", "no_such_stream").err
    write(project, health={"webhook": "s3cret"})
    result = project.cli("health")
    assert result.code == 2 and "https://" in result.err and "s3cret" not in result.err
