import os
import signal
import socket
import sys

import pytest
from support.servers import ModelServer

from pointsman.core.endpoints import KEY_VARIABLES

_PROVIDER_PREFIXES = ("OPENAI_", "ANTHROPIC_", "AZURE_OPENAI_", "GOOGLE_", "GEMINI_", "OLLAMA_", "GROQ_", "POINTSMAN_")
_offline = False


def _loopback_only(event, arguments):
    if _offline and event == "socket.getaddrinfo":
        host = arguments[0].decode() if isinstance(arguments[0], bytes) else arguments[0]
        if host not in (None, "", "localhost", "::1") and not host.startswith("127."):
            raise socket.gaierror(f"tests may reach only loopback, not {host}")


sys.addaudithook(_loopback_only)
# A shell's background job ignores Ctrl-C, and so would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolated(request, tmp_path_factory, monkeypatch):
    """No test sees the developer's keys or records, and only a local model's download leaves the machine."""
    keys = {name for names in KEY_VARIABLES.values() for name in names}
    for name in list(os.environ):
        if name in keys or name.startswith(_PROVIDER_PREFIXES):
            monkeypatch.delenv(name)
    monkeypatch.setenv("POINTSMAN_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("POINTSMAN_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setitem(globals(), "_offline", request.node.get_closest_marker("local_model") is None)


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture
def backup():
    with ModelServer("From the backup.") as running:
        yield running


def pytest_sessionfinish(session):
    """CI installs every program that a test needs, so a skip there means that something is broken."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nNO_SKIPS is set, so a skipped test is a failure")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
