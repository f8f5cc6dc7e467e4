"""What Placement has of the providers of the host cn1."""


def traits(site, node, address):
    return site.placement.traits(node.provider(address)) - {"OWNER_CYBORG"}


def offered(site):
    """The addresses of the providers that have something free."""
    providers = (one for one in site.placement.providers().values() if one["parent_provider_uuid"])
    capacities = {one["name"].removeprefix("cn1_"): site.placement.capacity(one["uuid"]) for one in providers}
    return {address for address, (total, reserved) in capacities.items() if total > reserved}
