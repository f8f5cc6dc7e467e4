"""Application credentials with access rules, from real Keystone."""

from keystoneauth1 import session
from keystoneauth1.identity.v3 import ApplicationCredential

from cyborg.tests.cloud.accounts import Service


def test_access_rules_admit_what_they_name_and_what_nova_does_for_their_holder(cloud):
    rules = [{"service": "accelerator", "method": "GET", "path": "/v2/device_profiles"}]
    path = f"/users/{cloud.alice.login.get_user_id()}/application_credentials"
    credential = cloud.alice.identity.create(
        path, "application_credential", name="narrow", secret="narrow-secret", access_rules=rules
    )
    login = session.Session(
        ApplicationCredential(
            cloud.settings.url("keystone", "/v3"),
            application_credential_id=credential,
            application_credential_secret="narrow-secret",
        ),
        timeout=300,
    )
    login.session.trust_env = False
    cyborg = Service(login, "accelerator", cloud.settings.url("cyborg-api", "/v2"))
    assert cyborg.get("/device_profiles")["device_profiles"]
    assert cyborg.send("GET", "/accelerator_requests").status_code == 401
    assert cyborg.send("GET", "/accelerator_requests", headers=cloud.service_token()).status_code == 200
