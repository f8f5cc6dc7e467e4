"""Making a fleet from one rack, inside MariaDB. Reports and binds would take hours to write the same rows."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any, Final

from benchmarks.fleet.hardware import SCATTER, rack_name

CYBORG: Final = tuple(
    f"cyborg.{table}"
    for table in (
        "host",
        "host_summary",
        "device",
        "deployable",
        "attribute",
        "attach_handle",
        "accelerator_request",
    )
)
PLACEMENT: Final = tuple(
    f"placement.{table}"
    for table in ("resource_providers", "inventories", "resource_provider_traits", "consumers", "allocations")
)
# Above every id that a benchmark makes before it copies.
_FIRST_ID = 1_000_000
_RACKS_AT_ONCE = 200
_IDS = {"id", "host_id", "device_id", "deployable_id", "handle_id", "pool_id", "wanted_pool_id"}
_IDS |= {"resource_provider_id", "root_provider_id", "parent_provider_id"}
_UUIDS = {"uuid", "root_provider_uuid", "provider_uuid", "instance_uuid", "consumer_id"}
_UUIDS |= {"nova_provider_uuid", "nova_server"}
_NAMES = {"name", "hostname", "provider_names", "digest"}


class Original:
    """The rows that these tables have now, which are those of the first rack."""

    def __init__(self, mariadb: Any, tables: Iterable[str]) -> None:
        self._mariadb = mariadb
        self._columns = {
            table: [name for name, *_ in mariadb.sql(f"SHOW COLUMNS FROM {table}")] for table in tables
        }
        self._last_ids = {
            table: mariadb.sql(f"SELECT COALESCE(MAX({self._key(table)}), 0) FROM {table}")[0][0]
            for table in self._columns
        }

    def copy(self, racks: int, start: int = 1) -> None:
        """Until there are that many, where `start` are there already."""
        with closing(self._mariadb.connect()) as connection, connection.cursor() as cursor:
            cursor.execute("SET foreign_key_checks = 0")
            for table, columns in self._columns.items():
                names = ", ".join(f"`{column}`" for column in columns)
                values = ", ".join(map(self._copied, columns))
                for first in range(start, racks, _RACKS_AT_ONCE):
                    numbers = f"mysql.seq_{first}_to_{min(first + _RACKS_AT_ONCE, racks) - 1}"
                    cursor.execute(
                        f"INSERT INTO {table} ({names}) SELECT {values} FROM {numbers} STRAIGHT_JOIN {table} "
                        f"WHERE {self._key(table)} <= {self._last_ids[table]}"
                    )
                cursor.execute(f"ANALYZE TABLE {table}")

    def _key(self, table: str) -> str:
        return next(one for one in ("id", "resource_provider_id", "host_id") if one in self._columns[table])

    def _copied(self, column: str) -> str:
        if column in _IDS:
            return f"`{column}` + {_FIRST_ID} + seq * {max(self._last_ids.values()) + 1}"
        if column in _UUIDS:
            return f"CONCAT(LOWER(LPAD(HEX(seq * {SCATTER} MOD {2**32}), 8, '0')), SUBSTR(`{column}`, 9))"
        if column in _NAMES:
            return f"REPLACE(`{column}`, '{rack_name(0)}', CONCAT('rack', LPAD(seq, 5, '0')))"
        return f"`{column}`"
