"""Proof of an erase. A crypto erase may leave any bytes, so known ones are planted, and must be gone."""

from cyborg.host.blocks import BlockDevice

_BLOCK = 4096
_COUNT = 64
# Partition tables and nearly all signatures lie this close to an end.
_EDGE = 1024 * 1024


def plant(device: BlockDevice, word: str) -> bool:
    """Return whether they all read back."""
    for offset in _places(device):
        device.write(offset, (word.encode() * _BLOCK)[:_BLOCK])
    return all(word.encode() in device.read(offset, _BLOCK) for offset in _places(device))


def first_survivor(device: BlockDevice, word: str, *, expect_zeroes: bool) -> int | None:
    """The offset of a place that was not erased."""
    for offset in _places(device):
        data = device.read(offset, _BLOCK)
        if len(data) != _BLOCK or word.encode() in data or (expect_zeroes and data != bytes(_BLOCK)):
            return offset
    return None


def blank_the_edges(device: BlockDevice) -> None:
    for offset, length in _edges(device):
        device.zero(offset, length)


def has_blank_edges(device: BlockDevice) -> bool:
    return all(device.is_zero(offset, length) for offset, length in _edges(device))


def _places(device: BlockDevice) -> list[int]:
    last = device.size // _BLOCK - 1
    return sorted({last * number // (_COUNT - 1) * _BLOCK for number in range(_COUNT)})


def _edges(device: BlockDevice) -> list[tuple[int, int]]:
    length = min(_EDGE, device.size)
    return [(0, length), (device.size - length, length)]
