import json
from pathlib import Path

import pytest

from cyborg.drivers.support import device_spec
from cyborg.host.pci import Address, Function
from cyborg.objects.errors import ConfigError

OPTION = "[pci] device_spec"
FUNCTIONS = {
    "0000:3b:00.0": "10de:20b5",
    "0000:3b:00.1": "10de:10f8",
    "0000:af:00.0": "8086:1572",
    "10000:00:04.0": "8086:0a54",
}


def matched(spec):
    specs = device_spec.parse([json.dumps(spec)], OPTION, ("devname", "managed", "num_vfs"))
    functions = (
        Function(Address.parse(address), Path(), *ids.split(":"), 0) for address, ids in FUNCTIONS.items()
    )
    return [str(function.address) for function in functions if any(one.matches(function) for one in specs)]


@pytest.mark.parametrize(
    ("spec", "addresses"),
    [
        ({"vendor_id": "10DE"}, ["0000:3b:00.0", "0000:3b:00.1"]),
        ({"vendor_id": " 0x8086 ", "product_id": "a54"}, ["10000:00:04.0"]),
        ({"vendor_id": "*", "product_id": "1572"}, ["0000:af:00.0"]),
        ({"address": "3B:00.1"}, ["0000:3b:00.1"]),
        ({"address": "*:3b:00.*"}, ["0000:3b:00.0", "0000:3b:00.1"]),
        ({"address": ":af:"}, ["0000:af:00.0"]),
        ({"address": "0000:00:04.0"}, []),
        ({"address": "10000:00:04.0"}, ["10000:00:04.0"]),
        ({"address": {"bus": "0x3B|0Xaf", "function": "0x0"}}, ["0000:3b:00.0", "0000:af:00.0"]),
        ({"address": {"bus": "3b|af", "function": "[0]"}}, ["0000:3b:00.0", "0000:af:00.0"]),
        ({"vendor_id": "10de", "address": "af:00.0"}, []),
        ([{"product_id": "20b5"}, {"product_id": "1572"}], ["0000:3b:00.0", "0000:af:00.0"]),
    ],
)
def test_a_spec_matches_what_it_names(spec, addresses):
    assert matched(spec) == addresses


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{vendor_id: 10de}", "not JSON"),
        ('"10de"', "JSON object"),
        ("{}", "match every device"),
        ('{"managed": true}', "match every device"),
        ('{"vendor": "10de", "product_id": "20b5"}', "did you mean 'vendor_id'"),
        ('{"vendor_id": "10de", "vendor_id": "8086"}', "twice"),
        ('{"vendor_id": 8086}', "must be a string"),
        ('{"vendor_id": null}', "must be a string"),
        ('{"vendor_id": ""}', "must be a string"),
        ('{"vendor_id": "10dee"}', "up to ffff"),
        ('{"address": "0000:3b:20.0"}', "up to 1f"),
        ('{"address": "0:0:3b:00.0"}', "domain:bus:slot.function"),
        ('{"address": ":."}', "domain:bus:slot.function"),
        ('{"address": {}}', "match every device"),
        ('{"address": {"device": "00"}}', "'device' is unknown"),
        ('{"address": {"bus": "("}}', "regular expression"),
        ('{"address": "3b:00.0", "devname": "eth0"}', "together"),
        ('{"vendor_id": "10de", "num_vfs": true}', "whole number"),
        ('{"vendor_id": "10de", "mdev_type": "a"}', "'mdev_type' is unknown"),
        ('{"vendor_id": "10de", "managed": "maybe"}', "true or false"),
        ('{"vendor_id": "10de", "resource_class": "gpu"}', "CUSTOM_"),
        ('{"vendor_id": "10de", "traits": "OWNER_NOVA"}', "OWNER_NOVA"),
    ],
)
def test_a_mistake_is_an_error_that_names_the_option_and_the_cause(line, cause):
    with pytest.raises(ConfigError) as error:
        device_spec.parse([line], OPTION, ("devname", "managed", "num_vfs"))
    assert error.value.message.startswith(OPTION)
    assert cause in error.value.message
