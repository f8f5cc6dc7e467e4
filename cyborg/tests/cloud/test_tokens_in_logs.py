"""Named to run last, so that it also searches what the other tests made our services log, at debug level."""

from cyborg.tests.cloud.settings import PASSWORD

# Every Fernet token starts so.
TOKEN_START = "gAAAAA"
WRONG_PASSWORD = "not-the-password-4096"


def test_no_token_or_password_reaches_a_log(cloud):
    cloud.boot().delete()
    cloud.only_holders_are()
    token = cloud.alice.login.get_token()
    assert token.startswith(TOKEN_START)
    spoilt, cyborg = token[:-8], cloud.alice.accelerator
    for headers in ({"X-Auth-Token": spoilt}, {"X-Auth-Token": token, "X-Service-Token": spoilt}):
        assert cyborg.send("GET", "/device_profiles", headers=headers, authenticated=False).status_code == 401
    cloud.cyborg.configure_conductor(placement={"password": WRONG_PASSWORD})
    cloud.cyborg.conductor.wait_for_log("Placement is not available")
    cloud.cyborg.configure_conductor()

    secrets = (TOKEN_START, PASSWORD, WRONG_PASSWORD, "guest:guest")
    for process in cloud.cyborg.processes:
        lines = process.log_path.read_text().splitlines()
        assert any(" DEBUG " in line for line in lines), process.name
        assert [line for line in lines if any(secret in line for secret in secrets)] == []
