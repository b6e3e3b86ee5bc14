import os
import re
import shutil
import subprocess
import time
from itertools import count

import pytest
from helpers import COMMAND


class Server:
    """`knowlink serve` in a process of its own."""

    def __init__(self, index, log, *options, port=0, **environment):
        self.log = log
        with log.open("w") as stream:
            command = [*COMMAND, "serve", index, "--port", str(port), *options]
            self.process = subprocess.Popen(command, stderr=stream, stdout=stream, env=os.environ | environment)
        while not (found := re.search(r"OpenRefine takes http://\S+:(\d+)(\S+)", log.read_text())):
            assert self.process.poll() is None, log.read_text()
            time.sleep(0.05)
        self.port, self.url = int(found[1]), f"http://127.0.0.1:{found[1]}"
        self.reconcile = self.url + found[2]

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def serve(tmp_path):
    pytest.importorskip("fastapi", reason="needs the serve extra")
    started, numbers = [], count()

    def serve(index, *options, **keys):
        started.append(Server(index, tmp_path / f"server-{next(numbers)}.log", *options, **keys))
        return started[-1]

    yield serve
    for server in started:
        server.kill()


@pytest.fixture
def connect():
    """Make a client of the service in this process."""
    clients = pytest.importorskip("fastapi.testclient", reason="needs the serve extra")
    from knowlink import create_app

    return lambda linker, **options: clients.TestClient(create_app(linker, **options), "http://localhost:8000")


@pytest.fixture
def client(connect, linker):
    with connect(linker) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright, of the peers extra")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as running:
        yield running.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A page on which a script's error, or a breach of the content policy, fails the test."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
    yield page
    page.close()
    assert not faults
