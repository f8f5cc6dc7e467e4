"""Asking an agent to look at its hardware now."""

import sqlalchemy as sa
from oslo_config import cfg

from cyborg.conductor.transaction import TransactionRunner
from cyborg.conf import upgrade_levels
from cyborg.db.models import Host
from cyborg.objects import releases
from cyborg.objects.commands import Done, RescanHost
from cyborg.objects.errors import AgentDown, NotFound
from cyborg.objects.tasks import Nudge
from cyborg.rpc.client import AgentClient


def rescan(
    transactions: TransactionRunner, agents: AgentClient, conf: cfg.ConfigOpts, command: RescanHost
) -> Done:
    """Nothing is stored: if the nudge is lost, the agent's timed scan does the same."""
    with transactions.autocommit() as session:
        host = session.scalars(sa.select(Host).where(Host.uuid == command.agent_uuid)).first()
    if host is None:
        raise NotFound(f"There is no agent {command.agent_uuid}.")
    if not host.is_alive(transactions.now()):
        raise AgentDown(f"The agent on {host.name} is down.")
    own = releases.at_most(releases.number_of(host.version))
    release = upgrade_levels.level(conf, "agent") or own
    agents.nudge(host.name, Nudge(targets=[], rescan=True), min(own, release))
    return Done()
