"""What `cyborg-manage audit` finds, with no pause and no process of its own."""

from cyborg.manage.auditing.audit import Audit


def audit(site):
    return Audit(site.conf(with_api=False), site.database, rate=1000, pause=0).run(
        None, lambda count: None, None
    )
