"""Fixtures. Every test talks to a real daemon, whose store is audited when the test ends."""

import inspect
import json
import os
import subprocess
from contextlib import ExitStack
from pkgutil import resolve_name

import pytest

from brokerd import build
from brokerd.cli import main
from brokerd.testing import ThreadDaemon
from brokerd.throwaway import ChildDaemon
from brokerd_client import connect
from reference import ROOT
from support.audit import audit
from support.facade import connect_through_async
from support.proxy import Proxy
from support.sites import QUICK, Site, Sites, link

FIRST_RELEASE = "816bed5"


@pytest.fixture(autouse=True)
def no_ambient_daemon(monkeypatch, tmp_path):
    """No test may find the developer's own daemon."""
    for name in [name for name in os.environ if name.startswith("BROKERD_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("BROKERD_HTTP", "off")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "xdg"))


def pytest_report_header():
    return f"brokerd: {build.BUILD} build"


class _Patch(pytest.MonkeyPatch):
    """Compiled code calls its functions directly, so a test that replaces one is skipped there."""

    def setattr(self, target, name, *value, **options):
        found = getattr(target, name, None) if value else resolve_name(target)
        owner = getattr(found, "__objclass__", found)
        is_ours = (getattr(owner, "__module__", None) or "").startswith("brokerd")
        if is_ours and (inspect.isbuiltin(found) or inspect.ismethoddescriptor(found)):
            pytest.skip("it replaces a function that is compiled")
        super().setattr(target, name, *value, **options)


@pytest.fixture
def monkeypatch():
    with _Patch.context() as patch:
        yield patch


@pytest.fixture
def start_daemon(tmp_path):
    """Starts daemons on threads, with clocks that the test can advance."""
    with ExitStack() as stack:

        def start(name="data", **settings):
            daemon = ThreadDaemon(tmp_path / name, **settings)
            daemon.start()
            stack.callback(audit, tmp_path / name)
            stack.callback(daemon.stop)
            return daemon

        yield start


@pytest.fixture
def daemon(request, start_daemon):
    """Takes its settings from the test's `settings` mark."""
    mark = request.node.get_closest_marker("settings")
    return start_daemon(**(mark.kwargs if mark else {}))


@pytest.fixture
def child(tmp_path):
    """A daemon in a process of its own, which can be killed."""
    daemon = ChildDaemon(tmp_path)
    daemon.start()
    yield daemon
    daemon.kill()
    audit(daemon.data)


@pytest.fixture
def released_daemon(tmp_path, monkeypatch):
    """The first release, from the repository's history."""
    (folder := tmp_path / "release").mkdir()
    packages = "brokerd", "client", "protocol"
    found = subprocess.run(
        ["git", "archive", FIRST_RELEASE, *packages], cwd=ROOT, capture_output=True
    )
    if found.returncode:
        pytest.skip("this checkout lacks the repository's history")
    subprocess.run(["tar", "-x", "-C", folder], input=found.stdout, check=True)
    daemon = ChildDaemon(folder, "--link", "127.0.0.1:0")
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", f"{folder}:{folder}/client:{folder}/protocol")
        daemon.start()
    yield daemon
    daemon.kill()


@pytest.fixture(params=["blocking", "async"])
def open_broker(request):
    """Connects with each client in turn. The async one is behind a blocking facade."""
    opener = connect if request.param == "blocking" else connect_through_async
    with ExitStack() as stack:
        yield lambda url, **options: stack.enter_context(opener(url, **options))


@pytest.fixture
def broker(daemon, open_broker):
    """Connected to `daemon`, which has the services `shop` and `billing`."""
    broker = open_broker(daemon.url)
    broker.create_service("shop")
    broker.create_service("billing")
    return broker


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `brokerd` in this process, and returns what it printed: on stderr, if it must fail."""

    def run(*arguments, status=0):
        monkeypatch.setattr("sys.argv", ["brokerd", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as caught:
            main()
        out, err = capsys.readouterr()
        assert (caught.value.code or 0) == status, err
        if status and err:
            assert len(err.splitlines()) == 1 and err.startswith("brokerd: ")
            return err
        return json.loads(out) if "--json" in arguments else out

    return run


@pytest.fixture
def open_site(start_daemon):
    """Starts a daemon that takes links, and connects to it."""
    with ExitStack() as stack:

        def start(name, *services, **settings):
            daemon = start_daemon(name, **{"link": "127.0.0.1:0"} | QUICK | settings)
            broker = stack.enter_context(connect(daemon.url))
            for service in services:
                broker.create_service(service)
            return Site(daemon, broker)

        yield start


@pytest.fixture
def sites(request, open_site):
    """`shop` on one daemon, linked through a proxy to `billing` on another."""
    mark = request.node.get_closest_marker("settings")
    settings = mark.kwargs if mark else {}
    shop, office = open_site("shop", "shop", **settings), open_site("office", "billing", **settings)
    with Proxy(office.daemon.settings.link.port) as proxy:
        link(shop.broker, office.broker, proxy)
        yield Sites(shop.broker, office.broker, proxy, shop.daemon, office.daemon)
