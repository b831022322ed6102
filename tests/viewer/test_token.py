"""Only the user who started a studio, and has its address, gets anything from it."""

import json
import logging
import os
import stat
import subprocess
import sys
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import urlsplit
from urllib.request import url2pathname, urlopen

import pytest
from playwright.sync_api import expect

import simtake
from simtake.cell import Scene

from support import contents

UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}
EVERYWHERE = ["/", "/studio.js", "/studio.css", "/api/studio", "/api/presence"]


def status(url, path, query="", body=None, **headers):
    connection = HTTPConnection(urlsplit(url).netloc)
    headers |= UPGRADE if path in ("/api/presence", "/api/follow") else {}
    connection.request("POST" if body else "GET", f"{path}?take=0&{query}", body and json.dumps(body), headers)
    found = connection.getresponse().status
    connection.close()
    return found


def assert_needs_token(url, paths, body=None):
    own = urlsplit(url).query
    for path in paths:
        for query in ("", "token=", "token=%C3%A9", "token=%FF", own[:-1], f"{own}0"):
            assert status(url, path, query, body) == 403, (path, query)
        assert status(url, path, "", body, Cookie=own) == 403
        assert status(url, path, own, body) in (101, 200), path


@pytest.mark.slow
def test_a_recording_is_served_only_with_the_token(serve, record_slides):
    studio = serve(folder := record_slides(), compare=folder)
    before = contents(folder)
    assert status(studio.url, "/api/mark", body={"take": "0", "dropped": True}) == 403
    assert status(studio.url, "/no/such/page") == 403
    assert contents(folder) == before
    assert_needs_token(studio.url, ["/api/export"], {"take": "0", "format": "usdz"})
    assert_needs_token(studio.url, [*EVERYWHERE, "/api/scene", "/api/comparison", "/api/download"])
    assert status(studio.url, "/api/scene", **{"X-Simtake-Token": studio.token}) == 200
    assert status(studio.url, "/", urlsplit(serve(folder).url).query) == 403


@pytest.mark.slow
def test_so_are_a_simulation_a_cell_and_a_running_recorder(serve, tmp_path):
    (scene := tmp_path / "ball.xml").write_text(
        '<mujoco><worldbody><body><freejoint/><geom size="1"/></body></worldbody></mujoco>'
    )
    url = serve(scene, out=tmp_path / "out").url
    assert_needs_token(url, [*EVERYWHERE, "/live/state", "/live/scene", "/live/picture"])
    assert_needs_token(url, ["/live/command"], {"command": "pause", "arguments": {}})
    assert_needs_token(serve(Scene()).url, [*EVERYWHERE, "/follow.js", "/api/follow"])
    with simtake.record_arrays(["/a"], tmp_path / "running", usd=False) as recorder:
        recorder.capture(0, [[0, 0, 0]], [[1, 0, 0, 0]])
        assert_needs_token((studio := serve(recorder)).url, [*EVERYWHERE, "/live/state"])
        assert status(studio.url, "/live/state", **{"X-Simtake-Token": studio.token}) == 200


def test_two_studios_reload_and_tell_no_other_port_their_tokens(page, serve, record_slides, allowed_errors, caplog):
    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(f"{self.path} {self.headers}")
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b'<link rel="icon" href="data:,">')

    caplog.set_level(logging.INFO)
    heard, studios = [], [serve(record_slides(name)) for name in ("first", "second")]
    for studio in studios:
        page.goto(studio.url)
        page.wait_for_function("() => window.simtake?.ready")
    for go, title in [(page.reload, "second"), (page.go_back, "first")]:
        go()
        page.wait_for_function("() => window.simtake?.ready")
        assert page.title().startswith(title)

    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as neighbour:
        Thread(target=neighbour.serve_forever, daemon=True).start()
        with page.expect_navigation():
            page.evaluate("(port) => { location.href = `http://127.0.0.1:${port}/`; }", neighbour.server_port)
        neighbour.shutdown()
    assert heard and "/api/presence" in caplog.text and not page.context.cookies()
    assert not any(studio.token in "".join([*heard, caplog.text]) for studio in studios)

    allowed_errors.append("403")
    page.goto(studios[0].url.partition("?")[0])
    expect(page.locator("body")).to_contain_text("Open the whole address that it printed")


@pytest.mark.skipif(os.name != "posix", reason="the stand-in browser is a shell script")
@pytest.mark.parametrize("has_snaps", [False, True])
def test_the_browser_is_started_on_a_private_file_and_not_on_the_token(page, record_slides, tmp_path, has_snaps):
    (browser := tmp_path / "browser").write_text('#!/bin/sh\necho "$@" >&2\n')
    browser.chmod(0o700)
    (home := tmp_path / "home").mkdir()
    if has_snaps:
        (home / "snap").mkdir()
    words = [sys.executable, "-m", "simtake", "studio", record_slides(), "--port", "0"]
    environment = os.environ | {"BROWSER": str(browser), "HOME": str(home)}
    with subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            argument = next(line[line.index("file:") :].strip() for line in process.stderr if "file:" in line)
            file = Path(url2pathname(urlsplit(argument).path))
            assert url.partition("token=")[2] not in argument
            assert [stat.S_IMODE(each.stat().st_mode) for each in (file, file.parent)] == [0o600, 0o700]
            assert (file.parent.parent == home) == has_snaps
            page.goto(argument, wait_until="commit")
            page.wait_for_url(url)
            expect(page.get_by_role("figure", name="reward")).to_be_visible(timeout=30_000)
            page.goto("about:blank")
        finally:
            process.terminate()
    assert not file.parent.exists()


@pytest.mark.slow
def test_a_studio_that_blocks_says_where_it_is(record_slides, built):
    script = "import simtake, sys; simtake.studio(sys.argv[1], block=True, open_browser=False, port=0)"
    with subprocess.Popen(
        [sys.executable, "-c", script, record_slides()], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            with urlopen(next(word for word in process.stderr.readline().split() if "://" in word)) as page:
                assert b"<title>slides" in page.read()
        finally:
            process.terminate()
