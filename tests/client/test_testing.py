import pytest

from brokerd.testing import temporary_broker
from brokerd_client import ConnectionLost, connect
from support.helpers import do, take, texts


def test_a_temporary_broker_has_a_clock_and_goes_with_its_block():
    with temporary_broker() as broker:
        broker.create_service("shop")
        do(broker, "post", "shop", "shop", "tomorrow", delay=86400)
        assert take(broker, "shop") == []
        broker.advance(86401)
        with connect(broker.url) as other:
            assert texts(take(other, "shop")) == ["tomorrow"]
    with pytest.raises(ConnectionLost):
        broker.status()
