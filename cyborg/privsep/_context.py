"""Starting the helper with a command that is the same every time, since sudo-rs has no wildcards."""

import fcntl
from pathlib import Path

from oslo_privsep.priv_context import Method, PrivContext


class FixedSocketContext(PrivContext):
    """oslo.privsep listens under a random name, so the helper is given the name of a link to that."""

    socket_link: Path | None = None

    def start(self, method: Method = Method.ROOTWRAP) -> None:
        if self.socket_link is None:
            super().start(method)
            return
        # cyborg-manage may be starting a helper of its own through the same link.
        with Path(f"{self.socket_link}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            super().start(method)

    def helper_command(self, sockpath: str) -> list[str]:
        if self.socket_link is None:
            return super().helper_command(sockpath)
        if self.socket_link.is_symlink():
            self.socket_link.unlink()
        self.socket_link.symlink_to(sockpath)
        return super().helper_command(str(self.socket_link))
