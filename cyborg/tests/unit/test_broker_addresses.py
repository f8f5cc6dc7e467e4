"""A service waits for the broker where oslo.messaging will look for it."""

import pytest
from oslo_config import cfg

from cyborg.rpc import transport


@pytest.mark.parametrize("ssl", [False, True])
def test_tls_does_not_change_the_default_port(ssl):
    conf = cfg.ConfigOpts()
    for section in (None, "oslo_messaging_rabbit"):
        transport.register_options(conf, section)
    conf([], default_config_files=[], default_config_dirs=[])
    conf.set_override("ssl", ssl, "oslo_messaging_rabbit")
    conf.set_override("transport_url", "rabbit://u:p@first,u:p@second:5671/")
    assert transport.broker_addresses(conf) == [("first", 5672), ("second", 5671)]
