"""Simulated NVIDIA cards, and a look inside them."""

from contextlib import contextmanager

from cyborg.sim.cards import Card
from cyborg.sim.hardware.nvidia.card import Nvidia, gpu_at
from cyborg.sim.kernel import locked

GPU = "0000:3b:00.0"
DRIVER = "nvidia_gpu_driver"
_PRODUCTS = {"T4": "1eb8", "A10": "2236", "A100-40GB": "20f1", "A100-80GB": "20b5", "H100-80GB": "2331"}


def card(model="A100-80GB", address=GPU, *, vgpu="none", nvml=True, **details):
    defaults = {
        "driver": "nvidia",
        "pci_class": "0302",
        "serial": "".join(filter(str.isalnum, address)),
        "total_vfs": 0 if model == "T4" or vgpu == "none" else 8,
    }
    inside = Nvidia(model=model, vgpu=vgpu, nvml=nvml)
    return Card(address, f"10de:{_PRODUCTS[model]}", inside=inside, **{**defaults, **details})


def elastic_node(site, name="cn1", cards=None, *, elastic="mig", shapes=(10, 20, 40)):
    """A host whose cards are all elastic; by default, one 80 GB A100."""
    spec = {"vendor_id": "10de", "elastic": elastic, **({"shapes": list(shapes)} if shapes else {})}
    return site.node(name, cards or [card()], drivers=DRIVER, nvidia_gpu_driver={"device_spec": spec})


def inside(host, address=GPU):
    """Its MIG `instances` (with `start` and `size`), its `vgpus` and its modes, as they are now."""
    return gpu_at(host.tree, address).state()


def tamper(host, address=GPU, **values):
    with gpu_at(host.tree, address).changing() as state:
        for name, value in values.items():
            setattr(state, name, value)


@contextmanager
def vf_tenant(host, address):
    """A tenant of a vGPU of the vendor's VFIO interface, whose VF stays on NVIDIA's driver."""
    with locked(host.tree.vfio_node(host.tree.card(address))):
        yield
