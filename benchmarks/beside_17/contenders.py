"""The two implementations as processes, each with a database and a database user of its own."""

import sys
from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar, Self

from cyborg.objects.names import new_uuid
from cyborg.tests.cloud.processes import Process, foreign_program
from cyborg.tests.support.neighbours import Nova

Sections = dict[str, dict[str, Any]]
_THREADS = 16


class _AgreeableNova(Nova):
    """Accepts the event of any server, so that binds need no real ones."""

    def _code(self, uuid: str) -> int:
        return 200


class Contender(ExitStack, ABC):
    """Entering starts its API and its conductor."""

    title: ClassVar[str]

    def __init__(self, cloud: Any, workers: int) -> None:
        """`workers` is the number of its API's processes."""
        super().__init__()
        self._workers = workers
        self.cloud = cloud
        self.settings = cloud.settings
        self.database = f"bench{new_uuid()[:8]}"
        self.processes: dict[str, Any] = {}
        self._own_calls = 0

    def __enter__(self) -> Self:
        settings, name = self.settings, self.database
        url = settings.mariadb.create_database(name).replace("root@", f"{name}@")
        settings.mariadb.sql(f"CREATE USER {name}@'127.0.0.1'")
        settings.mariadb.sql(f"GRANT ALL ON {name}.* TO {name}@'127.0.0.1'")
        nova = _AgreeableNova()
        self.callback(nova.stop)
        own = {
            "database": {"connection": url},
            "api": {"port": settings.ports["cyborg-api"], "api_workers": self._workers},
            "placement": settings.login(),
            "nova": {**settings.login(), "endpoint_override": f"{nova.url}/v2.1"},
            "service_user": {**settings.login(), "send_service_user_token": True},
        }
        settings.write(name, settings.common(name), own, self._options())
        self._process("dbsync", self.program("cyborg-dbsync"), *settings.arguments(name), "upgrade").run()
        self._process("conductor", self.program("cyborg-conductor"), *settings.arguments(name)).start()
        self.cloud.wait_for_http(self._process("api", *self._api_command()).start())
        return self

    def start_agent(self, label: str, sections: Sections, *command: object) -> str:
        """Return the name of its host, which has a root provider as if from Nova."""
        host = self.add_host(label)
        own = {
            "DEFAULT": {"host": host, "state_path": self.settings.directory / host},
            "agent": {"resource_provider_name": host},
        }
        self.settings.write(host, own, sections)
        files = self.settings.arguments(self.database, host)
        self._process(f"agent-{label}", *(command or [self.program("cyborg-agent")]), *files).start()
        return host

    def add_host(self, label: str) -> str:
        host = f"{self.database}-{label}"
        (self.settings.directory / host).mkdir(exist_ok=True)
        self._ask_placement("POST", "/resource_providers", {"name": host})
        return host

    def providers_on(self, host: str, count: int) -> list[str]:
        """Wait until that many under the host have an inventory."""
        (root,) = self._ask_placement("GET", f"/resource_providers?name={host}")["resource_providers"]

        def published() -> list[str]:
            tree = self._ask_placement("GET", f"/resource_providers?in_tree={root['uuid']}")[
                "resource_providers"
            ]
            # Its traits and its inventory each raise the generation.
            found = [one["uuid"] for one in tree if one["parent_provider_uuid"] and one["generation"] > 1]
            return found if len(found) >= count else []

        watched = self.processes.get(f"agent-{host.partition('-')[2]}", self.processes["conductor"])
        found: list[str] = watched.wait_until(published, f"the providers of {host}")
        return found

    def placement_calls(self) -> int:
        """So far, by Placement's log, less the benchmark's own."""
        return int(self.cloud.processes["placement"].log().count("[pid: ")) - self._own_calls

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        """`$` stands for its database."""
        rows: list[tuple[Any, ...]] = self.settings.mariadb.sql(statement.replace("$", self.database))
        return rows

    def _ask_placement(self, method: str, path: str, body: object = None) -> Any:
        self._own_calls += 1
        return self.cloud.admin.placement.call(method, path, body)

    def _process(self, name: str, *command: object) -> Any:
        process = self.processes[name] = Process(self.settings.directory, f"cyborg-{name}", *command)
        self.callback(process.kill)
        return process

    @abstractmethod
    def program(self, name: str) -> Path: ...

    @abstractmethod
    def _options(self) -> Sections: ...

    @abstractmethod
    def _api_command(self) -> list[object]: ...


class Ours(Contender):
    title = "ours"

    def program(self, name: str) -> Path:
        return Path(sys.executable).with_name(name)

    def _options(self) -> Sections:
        return {}

    def _api_command(self) -> list[object]:
        return [self.program("cyborg-api"), *self.settings.arguments(self.database)]


class Cyborg17(Contender):
    title = "Cyborg 17"

    def program(self, name: str) -> Path:
        return Path(foreign_program("cyborg-17", name))

    def _options(self) -> Sections:
        return {"api": {"api_paste_config": self.program("python").parents[1] / "etc/cyborg/api-paste.ini"}}

    def _api_command(self) -> list[object]:
        # Its own cyborg-api command does not start.
        return [
            self.program("uwsgi"),
            f"--http-socket={self.settings.address('cyborg-api')}",
            "--module=cyborg.wsgi.api:application",
            f"--pyargv={' '.join(self.settings.arguments(self.database))}",
            *("--master", "--lazy-apps", "--need-app", f"--threads={_THREADS}", "--buffer-size=65535"),
            f"--processes={self._workers}",
            "--add-header=Connection: close",
        ]
