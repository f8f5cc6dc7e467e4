"""A policy file means what it looks like, or the API refuses it. A slip never leaves a rule more open."""

import os

import pytest

from cyborg.objects.errors import ConfigError
from cyborg.tests.functional.api.wire import refused
from cyborg.tests.support.saving import SAVED

POLICY = """\
# Géré
"admin_api": "role:boss"
"cyborg:device_profile:get_all": "!"
"cyborg:device:get_all": ""
"""
CLOSED = '"cyborg:device_profile:get_all": "!"'


def statuses(site, url):
    """By default, these are 403, 200 and 403."""
    member, boss = (site.api(token, url=url, version="2.6") for token in ("blue:member", "blue:boss"))
    calls = [(boss, "/services"), (member, "/device_profiles"), (member, "/devices")]
    return [api.call("GET", path).status_code for api, path in calls]


@pytest.fixture(params=["policy.yaml", "policy.d/policy.yaml"])
def policy_file(request, site):
    (site.directory / "policy.d").mkdir()
    return site.directory / request.param


def test_a_policy_file_gives_the_same_rules_however_it_is_saved(site, policy_file):
    url = site.start_api()
    for way, save in SAVED.items():
        policy_file.write_text("")
        assert statuses(site, url) == [403, 200, 403]
        policy_file.write_bytes(save(POLICY))
        # As when a backup is put back. oslo.policy by itself notices only a later time.
        os.utime(policy_file, (1, 1))
        assert (way, statuses(site, url)) == (way, [200, 403, 200])


def test_a_slip_closes_the_api_and_is_named_with_its_line(site, policy_file, caplog):
    policy_file.write_text(POLICY)
    member = site.api("blue:member", url=site.start_api())
    slips = [
        (POLICY.replace(clean, typed).encode(), cause)
        for clean, typed, cause in [
            ('"!"', "!", "line 3: 'cyborg:device_profile:get_all' has no check"),
            ('"!"', "", "line 3: 'cyborg:device_profile:get_all' has no check"),
            ('"!"', "@", "line 3: it is not YAML"),
            ('"!"', "no", "line 3: a check must be a string"),
            ('"!"', "{}", "line 3: a check must be a string"),
            ('"!"', "{role: admin}", "line 3: a check must be a string"),
            ('"!"', '"not role:member\u200b"', "line 3: the check has the stray character"),
            ('"!"', '\u00a0"! or not role:member"', "line 3: the check has the stray character"),
            ('"!"', "\u201c! or not role:member\u201d", "line 3: the check has the stray character"),
            ('get_all": "!"', 'get_all ": "!"', "line 3: the name .* has the stray character ' '"),
            (CLOSED, f"\ufeff{CLOSED}", "line 3: the name .* has the stray character"),
            (CLOSED, f"\u00a0{CLOSED}", "line 3: the name .* has the stray character"),
            (CLOSED, '\u201ccyborg:device_profile:get_all\u201d: "!"', "line 3: the name .* stray character"),
            (CLOSED, f"\t{CLOSED}", "line 3: it is not YAML"),
        ]
    ]
    for content, cause in [
        *slips,
        (POLICY.encode("latin-1"), "line 1: it is not UTF-8"),
        (POLICY.encode("utf-16"), "line 1: it is not UTF-8"),
        (CLOSED.encode("utf-16-le"), "line 1: it has a control character"),
        (f"\ufeff\ufeff{CLOSED}".encode(), "line 1: the name .* has the stray character"),
    ]:
        policy_file.write_bytes(content)
        caplog.clear()
        refused(member, "GET", "/device_profiles", None, 503, "policy file")
        assert f"{policy_file}, line" in caplog.text
        with pytest.raises(ConfigError, match=f"{policy_file}, {cause}"):
            site.start_api()
    policy_file.write_text(POLICY)
    member.call("GET", "/device_profiles", expect=403)


def test_a_file_that_cannot_be_opened_is_not_taken_for_an_empty_one(site):
    member = site.api("blue:member", url=site.start_api())
    folder, link = site.directory / "policy.yaml", site.directory / "policy.d/gone.yaml"
    folder.mkdir()
    refused(member, "GET", "/device_profiles", None, 503, "policy file")
    with pytest.raises(ConfigError, match=r"Is a directory.*policy\.yaml"):
        site.start_api()
    folder.rmdir()
    folder.symlink_to("nowhere")
    refused(member, "GET", "/device_profiles", None, 503, "policy file")
    with pytest.raises(ConfigError, match=r"policy\.yaml is a link to nothing"):
        site.start_api()
    folder.unlink()
    member.call("GET", "/device_profiles", expect=200)
    link.parent.mkdir()
    link.symlink_to("nowhere")
    refused(member, "GET", "/device_profiles", None, 503, "policy file")


def test_text_that_the_locale_would_garble_is_refused(site, monkeypatch):
    (site.directory / "policy.yaml").write_text('"a": "@"\n"cyborg:arq:get_all": "not role:invité"\n')
    monkeypatch.setattr("locale.getpreferredencoding", lambda *_: "ISO-8859-1")
    with pytest.raises(
        ConfigError, match=r"policy\.yaml, line 2: it is not ASCII, and would be read as iso8859-1"
    ):
        site.start_api()
