"""Cyborg 17 stored groups that name an image in both ways, and a take-over keeps them."""

import pytest

from cyborg.objects import profiles

BY_ID, BY_FUNCTION = ("accel:bitstream_id", "an-image"), ("accel:function_id", "gzip")


@pytest.mark.parametrize("entries", [(BY_ID, BY_FUNCTION), (BY_FUNCTION, BY_ID)])
def test_a_group_with_both_keys_asks_for_the_bitstream_id(entries):
    assert profiles.image(dict(entries)) == BY_ID
