"""cyborg-privsep-helper: oslo's privsep-helper, for configuration files that only our parser can read."""

from oslo_privsep import daemon

from cyborg.conf import files


def main() -> None:
    files.use_our_parser()
    daemon.helper_main()
