"""A daemon that listens for drivers, and connections to it."""

from contextlib import ExitStack, suppress

import pytest

from brokerd_client import connect
from support import drivers
from support.tds import Raw


@pytest.fixture
def daemon(request, start_daemon):
    """It has the services `shop` and `billing`."""
    mark = request.node.get_closest_marker("settings")
    started = start_daemon(**{"tds": "127.0.0.1:0"} | (mark.kwargs if mark else {}))
    with connect(started.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
    return started


@pytest.fixture
def open_driver(daemon):
    def close(driver):
        with suppress(Exception):  # the test may have had it closed
            driver.close()

    with ExitStack() as stack:

        def start(name="pytds", user="admin", password=None, **options):
            port, secret = daemon.settings.tds.port, drivers.secret_of(daemon)
            driver = drivers.Driver(name, port, user, password or secret, **options)
            stack.callback(close, driver)
            return driver

        yield start


@pytest.fixture(params=drivers.NAMES)
def name(request):
    return request.param


@pytest.fixture
def db(open_driver, name):
    """Each driver in turn, with autocommit."""
    return open_driver(name)


@pytest.fixture
def open_raw(daemon):
    with ExitStack() as stack:

        def start(user="admin", password=None, **options):
            credentials = (user, password or drivers.secret_of(daemon)) if user else ()
            raw = Raw(daemon.settings.tds.port, *credentials, **options)
            stack.callback(raw.close)
            return raw

        yield start
