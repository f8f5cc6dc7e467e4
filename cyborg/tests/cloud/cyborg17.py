"""The real Cyborg 17 with its fake driver, and our programs on the very same configuration files."""

from cyborg.sim.host import SimulatedHost
from cyborg.tests.cloud.processes import Process, foreign_program, our_program
from cyborg.tests.cloud.settings import HOSTS

DATABASE = "cyborg17"


class Succession:
    """Either of the two runs at a time, on the catalog's port and with a database of their own."""

    def __init__(self, openstack):
        self._openstack = openstack
        self._settings = settings = openstack.settings
        self._processes = []
        # Apart from the logs that are searched for secrets.
        self._logs = settings.directory / DATABASE
        self._logs.mkdir(exist_ok=True)
        settings.mariadb.create_database(DATABASE)
        paste = _old_program("python").parents[1] / "etc/cyborg/api-paste.ini"
        own = {
            "api": {"port": settings.ports["cyborg-api"], "api_workers": 1, "api_paste_config": paste},
            "placement": settings.login(),
            "nova": settings.login(),
            # Cyborg 17 ignores what it does not know.
            "conductor": {"leak_grace": 1},
        }
        settings.write(DATABASE, settings.common(DATABASE), own)
        for host in HOSTS:
            home = settings.directory / f"{DATABASE}-{host}"
            machine = SimulatedHost(home / "machine")
            agent = {"enabled_drivers": "fake_driver", "resource_provider_name": host}
            sections = {
                "DEFAULT": {"host": host, "state_path": home},
                "agent": {**agent, "simulated_host": machine.root},
            }
            settings.write(f"{DATABASE}-{host}", sections)

    def start_old(self):
        self._process(_old_program("cyborg-dbsync"), "upgrade").run()
        # Its own cyborg-api command does not start.
        self._start_api(
            _old_program("uwsgi"),
            f"--http-socket={self._settings.address('cyborg-api')}",
            "--module=cyborg.wsgi.api:application",
            f"--pyargv={' '.join(self._settings.arguments(DATABASE))}",
            *("--master", "--lazy-apps", "--need-app", "--threads=8", "--buffer-size=65535"),
            "--add-header=Connection: close",
        )
        self._process(_old_program("cyborg-conductor")).start()
        self._start_agents(_old_program)

    def dbsync(self, *words):
        """What ours prints."""
        process = self._process(our_program("cyborg-dbsync"), *words)
        process.run()
        return process.log()

    def start_our_control_plane(self):
        self._process(our_program("cyborg-conductor")).start()
        self._start_api(our_program("cyborg-api"), *self._settings.arguments(DATABASE))

    def start_our_agents(self):
        self._start_agents(our_program)

    def stop(self):
        while self._processes:
            self._processes.pop().kill()

    def _start_api(self, *command):
        self._processes.append(api := Process(self._logs, "cyborg-api", *command))
        self._openstack.wait_for_http(api.start())

    def _start_agents(self, program):
        for host in HOSTS:
            self._process(program("cyborg-agent"), host=host).start()

    def _process(self, program, *words, host=None):
        files = (DATABASE, f"{DATABASE}-{host}") if host else (DATABASE,)
        name, arguments = f"{files[-1]}-{program.name}", self._settings.arguments(*files)
        self._processes.append(process := Process(self._logs, name, program, *arguments, *words))
        return process


def _old_program(name):
    return foreign_program("cyborg-17", name)
