"""How the privileged helper is started."""

import fcntl
import os
from collections.abc import Sequence
from pathlib import Path

from oslo_config import cfg
from oslo_privsep.priv_context import Method, PrivContext

from cyborg.conf import files


class HelperContext(PrivContext):
    # The helper's --config-file and --config-dir.
    file_arguments: Sequence[str] = ()
    # oslo.privsep listens under a random name, which sudo-rs cannot match, so the helper gets this link.
    socket_link: Path | None = None

    def start(self, method: Method = Method.ROOTWRAP) -> None:
        # A file may have changed. oslo's helper would fail with a traceback that quotes the bad line.
        files.make_index(cfg.ConfigOpts(), self.file_arguments, (), ())
        if self.socket_link is None:
            super().start(method)
            return
        # cyborg-manage may be starting a helper of its own through the same link.
        # A lock file that root had made would shut the agent out.
        directory = os.open(self.socket_link.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(directory, fcntl.LOCK_EX)
            super().start(method)
        finally:
            os.close(directory)

    def helper_command(self, sockpath: str) -> list[str]:
        if self.socket_link is None:
            return super().helper_command(sockpath)
        if self.socket_link.is_symlink():
            self.socket_link.unlink()
        self.socket_link.symlink_to(sockpath)
        return super().helper_command(str(self.socket_link))
