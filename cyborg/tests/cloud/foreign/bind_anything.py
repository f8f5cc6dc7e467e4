"""A switch for ordinary ports: Nova boots only on a bound port, and Neutron's drivers all need an agent."""

from neutron_lib.plugins.ml2.api import MechanismDriver


class BindAnything(MechanismDriver):
    connectivity = "l2"

    def initialize(self):
        """Neutron requires the method."""

    def bind_port(self, context):
        if context.current["binding:vnic_type"] == "normal":
            (segment,) = context.segments_to_bind
            context.set_binding(segment["id"], "ovs", {}, status="ACTIVE")
