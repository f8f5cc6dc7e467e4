"""cyborg-manage retire"""

from collections.abc import Callable, Sequence

import sqlalchemy as sa

from cyborg.common.waiting import poll
from cyborg.db.engine import Database
from cyborg.db.models import RetiredProvider
from cyborg.objects.maintenance import Retire
from cyborg.rpc import calls
from cyborg.rpc.client import ConductorClient


def retire(
    database: Database,
    conductor: ConductorClient,
    what: Retire,
    wait: float,
    say: Callable[[str], None],
) -> bool:
    """Return whether its providers are out of Placement already. The conductor goes on in any case."""
    retired = conductor.call(calls.RETIRE, what)
    for line in retired.lines:
        say(line)
    left = poll(lambda: _left(database, retired.provider_uuids), lambda found: not found, wait)
    for provider in left:
        say(f"{provider.name}: {still_there(provider)}")
    return not left


def still_there(provider: RetiredProvider) -> str:
    return f"It is retired, and the conductor will remove it from Placement. {provider.error or ''}".strip()


def _left(database: Database, uuids: Sequence[str]) -> Sequence[RetiredProvider]:
    query = sa.select(RetiredProvider).where(RetiredProvider.uuid.in_(uuids), ~RetiredProvider.is_done)
    with database.autocommit() as session:
        return session.scalars(query.order_by(RetiredProvider.id)).all()
