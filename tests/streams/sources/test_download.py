"""Downloads, from a mirror on loopback."""

import hashlib
import socket
import struct
import threading
import time
from dataclasses import replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import streams
from streams import StreamsError
from streams.datasets import BUILT_IN
from tests.samples import command
from tests.streams.sources.test_cifar import pack, write_released


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        server.requests.append((self.path, start))
        server.agent = self.headers["User-Agent"]
        behaviour = server.script.pop(0) if server.script else "serve"
        if not isinstance(behaviour, str):
            status, wait = behaviour if isinstance(behaviour, tuple) else (behaviour, "")
            return self.answer(status, b"", {"Retry-After": wait})
        if behaviour == "error page":
            return self.answer(200, b"<html>" * 99_999, {"Content-Type": "text/html"})
        if "ignore range" in behaviour:
            return self.answer(200, server.content, {}, 50_000 if "drop" in behaviour else None)
        start = start // 2 if behaviour == "early" else start
        extent = {"Content-Range": f"bytes {start}-{len(server.content) - 1}/{len(server.content)}"}
        self.answer(206, server.content[start:], extent, {"drop": 100_000, "reset": 5_000}.get(behaviour))
        if behaviour == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()

    def answer(self, status, body, headers, cut=None):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch, naps):
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.content = pack(write_released(tmp_path / "CIFAR-10-C"), tmp_path / "archive").read_bytes()
        server.requests, server.script = [], []
        archive = (
            BUILT_IN["cifar10_c"]
            .archives[0]
            ._replace(size=len(server.content), checksum=hashlib.md5(server.content).hexdigest())
        )
        monkeypatch.setitem(BUILT_IN, "cifar10_c", replace(BUILT_IN["cifar10_c"], archives=[archive]))
        monkeypatch.setenv("STREAMS_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def build(tmp_path, **options):
    return streams.build("cifar10_c", tmp_path / "out", domains=["fog"], **options)


def test_a_download_resumes_across_drops_errors_and_runs(mirror, tmp_path, data_directory):
    mirror.script = ["drop", 503, "drop", 404]
    with pytest.raises(StreamsError, match=r"Run this again to resume; or put CIFAR-10-C\.tar in"):
        build(tmp_path, download=True)
    assert len(build(tmp_path, download=True).stream("fog")) == 300
    assert [start for _, start in mirror.requests] == [0, 100_000, 100_000, 200_000, 200_000]
    assert (data_directory / "cifar10_c" / "CIFAR-10-C.tar").read_bytes() == mirror.content
    build(tmp_path)
    assert len(mirror.requests) == 5


def test_resets_that_make_progress_are_not_counted(mirror, tmp_path):
    mirror.script = ["reset"] * 30
    assert len(build(tmp_path, download=True).stream("fog")) == 300
    assert mirror.requests[-1][1] > 0
    assert mirror.agent.startswith("tta-streams/")


@pytest.mark.parametrize("reply", ["ignore range and drop", "error page", "early", "ignore range"])
def test_no_reply_loses_what_had_arrived(mirror, tmp_path, reply):
    mirror.script = ["drop", reply]
    assert len(build(tmp_path, download=True).stream("fog")) == 300
    assert {start for _, start in mirror.requests[1:]} == {100_000}


def test_retry_after_is_honoured_as_a_number_or_a_date(mirror, tmp_path, naps, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1.8e9)
    mirror.script = [(429, 77), (503, formatdate(time.time() + 2000, usegmt=True))]
    build(tmp_path, download=True)
    assert naps == [77, 2000]


def test_a_failed_connection_is_tried_again(mirror, tmp_path, monkeypatch):
    with socket.socket() as closed:  # bound but not listening, so it refuses
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("STREAMS_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        back = f"http://127.0.0.1:{mirror.server_port}"
        monkeypatch.setattr(time, "sleep", lambda _: monkeypatch.setenv("STREAMS_MIRROR", back))
        assert len(build(tmp_path, download=True).stream("fog")) == 300


def test_an_archive_of_unknown_size_with_a_sha256(mirror, tmp_path, monkeypatch):
    dataset = BUILT_IN["cifar10_c"]
    archive = dataset.archives[0]._replace(size=None, checksum=hashlib.sha256(mirror.content).hexdigest())
    monkeypatch.setitem(BUILT_IN, dataset.name, replace(dataset, archives=[archive]))
    mirror.script = ["drop", "drop"]
    assert len(build(tmp_path, download=True).stream("fog")) == 300


def test_wrong_bytes_are_discarded(mirror, tmp_path, data_directory):
    mirror.content = b"x" + mirror.content[1:]
    with pytest.raises(StreamsError, match="checksum"):
        build(tmp_path, download=True)
    assert not [path for path in data_directory.rglob("*") if path.is_file() and path.stat().st_size]


@pytest.mark.parametrize("answer", ["", "n\n"])
def test_nothing_is_fetched_unasked_and_only_needed_archives_are_offered(mirror, tmp_path, answer):
    done = command("streams", "build", "imagenet_c", "--corruption", "fog", cwd=tmp_path, input=answer)
    assert done.returncode == 1
    assert "weather.tar (12.8 GB)" in done.stderr
    assert "--yes" in done.stderr
    assert "noise.tar" not in done.stderr
    assert not mirror.requests
