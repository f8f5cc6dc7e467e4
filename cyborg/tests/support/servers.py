"""Private MariaDB, MySQL, PostgreSQL and RabbitMQ servers on loopback, which trade durability for speed.

Each is a context manager: entering starts it and waits until it answers, and leaving ends it. In between,
`stop()` and `start()` keep its port and its data. To start several at once, `launch()` each before entering.
"""

import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import amqp
import psutil
import psycopg2
import pymysql

from cyborg.tests.support.ports import LOOPBACK, free_port
from cyborg.tests.support.waiting import eventually

_START_TIMEOUT = 600
_STOP_TIMEOUT = 30
_RABBITMQ_PROGRAMS = "/usr/lib/rabbitmq/bin"


def _program(name, package, *directories):
    path = os.pathsep.join([*map(str, directories), os.environ["PATH"], "/usr/sbin"])
    found = shutil.which(name, path=path)
    assert found, f"{name} is needed. On Debian: apt-get install {package}"
    return found


class _Server:
    _stop_signal = signal.SIGTERM

    def __init__(self, directory, port=None):
        self.directory = Path(directory).absolute()
        self.port = port or free_port()
        self.log_path = self.directory / "server.log"
        self._process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *error):
        self.close()

    @property
    def pid(self):
        return self._process and self._process.pid

    def launch(self):
        """Start it, without waiting."""
        if self._process is None:
            self.directory.mkdir(parents=True, exist_ok=True)
            self._process = self._launch()

    def start(self):
        self.launch()
        eventually(self._is_ready, f"{type(self).__name__} (see {self.log_path})", _START_TIMEOUT)

    def stop(self):
        if self._process is None:
            return
        process, self._process = self._process, None
        children = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        process.send_signal(self._stop_signal)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_TIMEOUT)
        for leftover in (process, *children):
            with suppress(psutil.NoSuchProcess):
                leftover.kill()
        process.wait()

    def close(self):
        self.stop()

    def _is_ready(self):
        assert self._process.poll() is None, f"{type(self).__name__} ended:\n{self._log_tail()}"
        try:
            self.connect().close()
        except (OSError, pymysql.Error, psycopg2.Error, amqp.AMQPError):
            return False
        return True

    def _log_tail(self):
        return self.log_path.read_text(errors="replace")[-3000:]

    def _spawn(self, *command, **options):
        with self.log_path.open("a") as log:
            return subprocess.Popen(
                list(map(str, command)), stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
            )

    def _run(self, *command, **options):
        assert self._spawn(*command, **options).wait() == 0, f"{command[0]} failed:\n{self._log_tail()}"


class _DatabaseServer(_Server):
    def sql(self, statement, *values):
        """Run one statement as the administrator; return its rows."""
        with closing(self.connect()) as connection, connection.cursor() as cursor:
            cursor.execute(statement, values or None)
            return list(cursor.fetchall()) if cursor.description else []

    def create_database(self, name):
        """Return the URL of a new, empty database."""
        self.sql(f"CREATE DATABASE {name}")
        return self.url(name)


class _MySQLProtocolServer(_DatabaseServer):
    """Its default character set is the three-byte utf8, as in most OpenStack clouds."""

    _without_syncing = (
        "--innodb-flush-log-at-trx-commit=0",
        "--skip-innodb-doublewrite",
        "--innodb-flush-method=nosync",
    )

    def url(self, database):
        return f"mysql+pymysql://root@{LOOPBACK}:{self.port}/{database}?charset=utf8"

    def connect(self):
        return pymysql.connect(host=LOOPBACK, port=self.port, user="root", autocommit=True, ssl_disabled=True)

    @property
    def _data(self):
        return self.directory / "data"

    def _storage_options(self):
        options = ["--no-defaults", f"--datadir={self._data}"]
        options += [*self._without_syncing, "--skip-innodb-file-per-table"]
        # A starting server deletes every temporary table in its tmpdir, other servers' included.
        options += [f"--tmpdir={self.directory}"]
        return options + (["--user=root"] if os.geteuid() == 0 else [])

    def _serve(self, *command):
        return self._spawn(
            *command,
            f"--bind-address={LOOPBACK}",
            f"--port={self.port}",
            # Relative to the data, since a socket's path must be short.
            "--socket=./server.sock",
            "--max-connections=500",
            "--character-set-server=utf8",
        )


class MariaDB(_MySQLProtocolServer):
    def _launch(self):
        options = [*self._storage_options(), "--innodb-log-file-size=32M", "--debug-no-sync"]
        if not self._data.exists():
            install = _program("mariadb-install-db", "mariadb-server")
            self._run(install, *options, "--skip-test-db", "--auth-root-authentication-method=normal")
        return self._serve(_program("mariadbd", "mariadb-server"), *options)


class DurableMariaDB(MariaDB):
    """It waits for its disk at each commit, as an operator's does."""

    _without_syncing = ()


class MySQL(_MySQLProtocolServer):
    """Oracle's. MariaDB installs a `mysqld` too, so CYBORG_MYSQLD names the program."""

    def _launch(self):
        mysqld = os.environ.get("CYBORG_MYSQLD")
        assert mysqld, "Set CYBORG_MYSQLD to the path of MySQL 8's mysqld, as `tools/test databases` does."
        options = [*self._storage_options(), "--innodb-redo-log-capacity=32M", "--skip-log-bin"]
        options += ["--skip-performance-schema"]
        if not self._data.exists():
            self._run(mysqld, *options, "--initialize-insecure")
        # The X protocol would listen on every address.
        return self._serve(mysqld, *options, "--mysqlx=OFF")


class PostgreSQL(_DatabaseServer):
    _stop_signal = signal.SIGINT  # After SIGTERM it would wait for its clients.
    _data = None

    def url(self, database):
        return f"postgresql://postgres@{LOOPBACK}:{self.port}/{database}"

    def connect(self):
        connection = psycopg2.connect(self.url("postgres"))
        connection.autocommit = True
        return connection

    def close(self):
        super().close()
        if self._data:
            shutil.rmtree(self._data)
            self._data = None

    def _launch(self):
        # It refuses to run as root, and another user may be unable to reach `directory`.
        user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        options = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if user else {}
        versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        if self._data is None:
            self._data = tempfile.mkdtemp(prefix="cyborg-postgresql-")
            if user:
                os.chown(self._data, user.pw_uid, user.pw_gid)
            initdb = _program("initdb", "postgresql", *versions)
            settings = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
            self._run(initdb, *settings, self._data, cwd=self._data, **options)
        return self._spawn(
            _program("postgres", "postgresql", *versions),
            f"-D{self._data}",
            f"--listen-addresses={LOOPBACK}",
            f"--port={self.port}",
            "--unix-socket-directories=",
            "--max-connections=300",
            "--fsync=off",
            "--full-page-writes=off",
            cwd=self._data,
            **options,
        )


class RabbitMQ(_Server):
    """The user is guest. `vhosts` are made beside the default one."""

    def __init__(self, directory, port=None, *, vhosts=()):
        super().__init__(directory, port)
        self._vhosts = ["/", *vhosts]
        self._epmd_port = free_port()
        self._distribution_port = free_port()
        self._epmd = None

    def url(self, vhost=""):
        return f"rabbit://guest:guest@{LOOPBACK}:{self.port}/{vhost}"

    def connect(self):
        connection = amqp.Connection(f"{LOOPBACK}:{self.port}", virtual_host=self._vhosts[-1])
        connection.connect()
        return connection

    def rabbitmqctl(self, *arguments):
        """What it prints."""
        program = _program("rabbitmqctl", "rabbitmq-server", _RABBITMQ_PROGRAMS)
        return subprocess.check_output([program, *arguments], env=self._environment(), text=True)

    def drop_waiting_calls(self):
        """In the last virtual host. An earlier test's agent may have called after its conductor stopped."""
        with self.connect() as connection:
            for queue in ("cyborg-conductor", "cyborg-reports"):
                connection.channel().queue_delete(queue)

    def stop(self):
        super().stop()
        if self._epmd:
            self._epmd.kill()
            self._epmd.wait()
            self._epmd = None

    def close(self):
        # An orderly stop takes seconds, and nobody will read its data again.
        self._stop_signal = signal.SIGKILL
        super().close()

    def _launch(self):
        # Without one of ours, Erlang would start an epmd that outlives the broker.
        epmd = _program("epmd", "rabbitmq-server")
        self._epmd = self._spawn(epmd, "-address", LOOPBACK, "-port", self._epmd_port)
        eventually(self._epmd_answers, "epmd")
        self._write_configuration()
        # The program of this name on Debian's PATH changes user.
        server = _program("rabbitmq-server", "rabbitmq-server", _RABBITMQ_PROGRAMS)
        return self._spawn(server, cwd=self.directory, env=self._environment())

    def _environment(self):
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": self.directory,
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_EPMD_PORT": self._epmd_port,
            "RABBITMQ_NODENAME": f"cyborg{self.port}@localhost",
            "RABBITMQ_DIST_PORT": self._distribution_port,
            "RABBITMQ_CONF_ENV_FILE": self.directory / "no-environment",
            "RABBITMQ_CONFIG_FILE": self.directory / "rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": self.directory / "advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.directory / "plugins",
            "RABBITMQ_MNESIA_BASE": self.directory / "data",
            "RABBITMQ_LOG_BASE": self.directory,
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 2 -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_CTL_ERL_ARGS": "+S 1 -kernel inet_dist_use_interface {127,0,0,1}",
            # The script then becomes the broker, so signals reach it.
            "RUNNING_UNDER_SYSTEMD": "true",
        }
        return {name: str(value) for name, value in environment.items()}

    def _epmd_answers(self):
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self._epmd_port)) == 0

    def _write_configuration(self):
        everything = {"user": "guest", "configure": ".*", "read": ".*", "write": ".*"}
        definitions = {
            "users": [{"name": "guest", "password": "guest", "tags": "administrator"}],
            "vhosts": [{"name": name} for name in self._vhosts],
            "permissions": [{"vhost": name, **everything} for name in self._vhosts],
        }
        (self.directory / "definitions.json").write_text(json.dumps(definitions))
        (self.directory / "plugins").write_text("[].\n")
        (self.directory / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {LOOPBACK}:{self.port}\n"
            f"load_definitions = {self.directory / 'definitions.json'}\n"
            "log.console = true\nlog.console.level = warning\nlog.file = false\n"
        )
