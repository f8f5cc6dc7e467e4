"""Simulated NICs and QuickAssist cards. Keywords beyond those named go to `Nic` or `Qat`."""

from cyborg.sim.cards import Card
from cyborg.sim.hardware.nic.port import Nic
from cyborg.sim.hardware.qat import Qat

PORT, OTHER_PORT = "0000:5e:00.0", "0000:5e:00.1"
# The first two VFs of PORT.
VF0, VF1 = "0000:5e:02.0", "0000:5e:02.1"
QAT = "0000:6b:00.0"


def _port(ids, vf_product_id, driver):
    def make(address=PORT, interface="ens1f0", *, used_by_host=False, **inside):
        return Card(
            address,
            ids,
            "0200",
            driver=driver,
            serial=f"6805ca{address[5:7]}",
            interface=interface,
            used_by_host=used_by_host,
            total_vfs=8,
            vf_product_id=vf_product_id,
            inside=Nic(**inside),
        )

    return make


xxv710 = _port("8086:158b", "154c", "i40e")
e810 = _port("8086:159b", "1889", "ice")
connectx6 = _port("15b3:101d", "101e", "mlx5_core")
bluefield2 = _port("15b3:a2d6", "101e", "mlx5_core")
# No vendor's driver knows it.
i350 = _port("8086:1521", "1520", "igb")


def qat_4xxx(address=QAT, **inside):
    return Card(address, "8086:4940", "0b40", "4xxx", total_vfs=4, vf_product_id="4941", inside=Qat(**inside))


def qat_c62x(address=QAT, **inside):
    return Card(address, "8086:37c8", "0b40", "c6xx", total_vfs=4, vf_product_id="37c9", inside=Qat(**inside))
