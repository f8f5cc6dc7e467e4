"""The tables' primary keys. Each is a type of its own, so that one cannot be passed for another."""

from typing import Final, NewType

HostId = NewType("HostId", int)
DeviceId = NewType("DeviceId", int)
DeployableId = NewType("DeployableId", int)
HandleId = NewType("HandleId", int)
ProfileId = NewType("ProfileId", int)
RequestId = NewType("RequestId", int)
OperationId = NewType("OperationId", int)

ID_TYPES: Final = (HostId, DeviceId, DeployableId, HandleId, ProfileId, RequestId, OperationId)
