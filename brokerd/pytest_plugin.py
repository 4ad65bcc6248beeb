"""The pytest fixture `brokerd`. pytest loads this by itself, so it imports nothing until asked."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from brokerd.testing import TemporaryBroker


@pytest.fixture
def brokerd(monkeypatch: pytest.MonkeyPatch) -> Iterator["TemporaryBroker"]:
    """A temporary broker, which a plain `connect()` in the code under test also finds."""
    from brokerd.testing import temporary_broker

    with temporary_broker() as broker:
        monkeypatch.setenv("BROKERD_URL", broker.url)
        yield broker
