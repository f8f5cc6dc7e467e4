"""Image files are a tenant's, so their parsers may only answer or refuse."""

import io
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cyborg.drivers.fpga import headers
from cyborg.host.errors import ImageUnusable
from cyborg.objects.bitstreams import fit_name
from cyborg.sim.hardware.fpga import bitstreams
from cyborg.tests.drivers.fpga_cards import GZIP, SECRET

GBS, XCLBIN, FLASH = (
    bitstreams.gbs(GZIP, SECRET),
    bitstreams.xclbin(GZIP, SECRET),
    bitstreams.flash_image(GZIP),
)
PARSERS = {GBS: headers.read_gbs, XCLBIN: headers.read_xclbin, FLASH: headers.check_flash_image}


def gbs_with(metadata, payload=b"logic"):
    return GBS[:16] + struct.pack("<I", len(metadata)) + metadata + payload


def patched(content, offset, layout, *values):
    changed = bytearray(content)
    struct.pack_into(layout, changed, offset, *values)
    return bytes(changed)


def test_both_headers_give_the_interface_and_the_function():
    wanted = headers.Header(frozenset({fit_name(SECRET)}), fit_name(GZIP))
    assert headers.read_gbs(io.BytesIO(GBS)) == headers.read_xclbin(io.BytesIO(XCLBIN)) == wanted


@pytest.mark.parametrize(
    ("kind", "content", "reason"),
    [
        (GBS, GBS[:18], "cut short"),
        (GBS, GBS[:100], "cut short"),
        (GBS, patched(GBS, 16, "<I", 2**32 - 1), "at most 1048576 bytes"),
        (GBS, gbs_with(b'{"other":' + b"[" * 500_000), "malformed"),
        (GBS, gbs_with(b'{"afu-image":{"interface-uuid":"\xff"}}'), "malformed"),
        (GBS, gbs_with(b'{"afu-image":{"magic-no":' + b"9" * 5000 + b"}}"), "malformed"),
        (GBS, gbs_with(b"[]"), "malformed"),
        (GBS, GBS.replace(b"488605312", b"488605313"), "wrong magic-no"),
        (GBS, GBS.replace(b"bbbbbbbb", b"../../.."), "needs UUIDs"),
        (GBS, GBS[: GBS.index(b'{"function"')], "no bitstream after it"),
        (XCLBIN, XCLBIN[:400], "cut short"),
        (XCLBIN, XCLBIN[:-1], "cut short"),
        (XCLBIN, patched(XCLBIN, 448, "<I", 2**32 - 1), "at most 1024 sections"),
        (XCLBIN, patched(XCLBIN, 480, "<QQ", 2**64 - 1, 2), "cut short"),
        (XCLBIN, patched(XCLBIN, 456, "<I", 14), "lacks a bitstream"),
        (XCLBIN, patched(XCLBIN, 336, "16x"), "does not say which interface"),
        (XCLBIN, bitstreams.xclbin(GZIP, "0" * 32, sections={8: b"", 20: bytes(2**20 + 1)}), "at most"),
        (FLASH, FLASH[:8], "cut short"),
        (FLASH, FLASH[:-1], "cut short"),
        (FLASH, patched(FLASH, 10, "B", 1), "first user page"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_image_is_refused_with_its_cause(kind, content, reason):
    with pytest.raises(ImageUnusable, match=reason):
        PARSERS[kind](io.BytesIO(content))


def test_a_flash_image_has_a_size_limit(tmp_path):
    with (tmp_path / "sparse").open("w+b") as file:
        file.write(FLASH)
        file.truncate(512 * 2**20 + 1)
        with pytest.raises(ImageUnusable, match="at most 536870912 bytes"):
            headers.check_flash_image(file)


@settings(max_examples=200)
@given(
    st.integers(0, 2), st.lists(st.tuples(st.integers(0, 540), st.binary(min_size=1, max_size=8)), max_size=4)
)
def test_a_damaged_header_gives_well_formed_ids_or_a_refusal(kind, damage):
    original, parse = list(PARSERS.items())[kind]
    content = bytearray(original)
    for offset, noise in damage:
        content[offset : offset + len(noise)] = noise
    try:
        header = parse(io.BytesIO(content))
    except ImageUnusable:
        assert content != original
        return
    if header:
        assert {len(bytes.fromhex(one)) for one in (header.function, *header.interfaces)} == {16}
