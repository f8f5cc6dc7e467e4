"""cyborg-manage's commands that write, as a program, through a broker."""

from contextlib import closing

from cyborg.tests.programs.forked import run
from cyborg.tests.support.site import GPU, Site, gpu


def test_an_operator_repairs_a_provider_and_retires_its_host(tmp_path, database_url, placement_url, rabbitmq):
    def manage(*arguments):
        site.conf(with_api=False)
        result = run(tmp_path, "cyborg-manage", "--config-file", "cyborg.conf", *arguments)
        return result.returncode, result.stdout + result.stderr

    with closing(Site(tmp_path, database_url, placement_url, rabbitmq.url())) as site:
        node = site.node(cards=[gpu()])
        node.stop()
        site.run()
        site.placement.call("DELETE", f"/resource_providers/{node.provider()}")
        assert manage("audit", "--fix") == (
            0,
            f"cn1_{GPU}: fixed: Placement does not have it.\nProviders compared: 1. Nothing differs.\n",
        )
        status, said = manage("retire", "host", "cn1")
        assert (status, said.startswith("error: The agent cn1 is alive."), said.count("\n")) == (1, True, 1)
        site.pass_time(181)
        status, said = manage("retire", "host", "cn1", "--wait=120")
        assert (status, "The host cn1 is retired." in said, site.placement.providers()) == (0, True, {})
