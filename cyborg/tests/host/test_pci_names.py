"""Names from a pci.ids as distributions ship it."""

from pathlib import Path

from cyborg.host import pci_names
from cyborg.host.pci import Address, Function

PCI_IDS = b"""# A comment
abc1  First Maker
\t0001  Early card
\t\tabc1 0002  A board with it
# A comment between products
\t0003  Sp\xc3\xa4te Karte
abc2  Second Maker
\t0002  Other card
abc3  Maker of nothing"""


def test_a_product_is_looked_up_under_its_own_vendor(tmp_path, monkeypatch):
    (tmp_path / "pci.ids").write_bytes(PCI_IDS)
    monkeypatch.setattr(pci_names, "_FILES", [tmp_path / "absent", tmp_path / "pci.ids"])

    def names(ids):
        function = Function(Address(0, 1, 0, 0), Path(), *ids.split(":"), 0x1200)
        return pci_names.known_name(function), pci_names.name_of(function)

    assert names("abc1:0001") == ("First Maker Early card",) * 2
    assert names("abc1:0003") == ("First Maker Späte Karte",) * 2
    assert names("abc1:0002") == (None, "First Maker Processing accelerator abc1:0002")
    assert names("abc3:0001") == (None, "Maker of nothing Processing accelerator abc3:0001")
    assert names("abc4:0001") == (None, "Processing accelerator abc4:0001")
