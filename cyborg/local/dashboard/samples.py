"""A few profiles and claims for the default rack, so that the pages have something to show."""

from typing import Final

from cyborg.client import Claims
from cyborg.local.dashboard import accounts
from cyborg.objects.profiles import MEMORY_CLASS, STORAGE_CLASS

_PROFILES: Final = {
    "gpu-10gb": ("A small slice of a GPU, for notebooks", [{f"resources:{MEMORY_CLASS}": "10"}]),
    "gpu-20gb": ("A slice of a GPU, for inference", [{f"resources:{MEMORY_CLASS}": "20"}]),
    "gpu-40gb": ("Half of a large GPU", [{f"resources:{MEMORY_CLASS}": "40"}]),
    "two-linked-gpus": ("Two linked GPUs", [{"resources:PGPU": "2"}]),
    "training": (
        "Four linked GPUs, each with its NIC",
        [{"resources:PGPU": "4"}, {"resources:CUSTOM_NIC": "4"}],
    ),
    "scratch-100gb": ("A volume that is erased after use", [{f"resources:{STORAGE_CLASS}": "100"}]),
}
# By project: each claim's profile.
_CLAIMS: Final = {
    "demo": {"chatbot": "gpu-20gb", "notebook": "gpu-10gb", "tuning": "two-linked-gpus"},
    "research": {"folding": "gpu-40gb", "llm": "training", "dataset": "scratch-100gb"},
}


def create(keystone_url: str) -> None:
    """Unless there are profiles already."""
    cyborg = accounts.connect(keystone_url, "admin").accelerator
    if any(cyborg.device_profiles()):
        return
    for name, (description, groups) in _PROFILES.items():
        cyborg.create_device_profile(name=name, description=description, groups=groups)
    for project, profiles in _CLAIMS.items():
        claims = Claims(accounts.connect(keystone_url, "admin", project))
        for name, profile in profiles.items():
            claims.create(profile, name=name)
