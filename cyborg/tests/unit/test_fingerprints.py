"""Nothing on the wire changes without a version and a backport. See doc/contributor/compatibility.md."""

import pytest

from cyborg.api import versions
from cyborg.objects.releases import CURRENT, MOST_APART, RELEASES, is_past
from cyborg.tests.unit.fingerprints import MESSAGES, METHODS, fingerprint, recorded

FIRST_RELEASE = 19


@pytest.mark.parametrize("release", RELEASES[:-1], ids=lambda release: str(release.number))
def test_an_earlier_release_is_sent_exactly_what_it_knows(release):
    assert fingerprint(release) == recorded(release), (
        "What is released cannot change. A new field needs a Since and a new VERSION; "
        "a new method or error needs its `since`."
    )


def test_the_current_release_is_recorded():
    assert fingerprint(CURRENT) == recorded(CURRENT), "Run tools/record-fingerprints."


def test_the_table_of_releases_agrees_with_the_code():
    assert CURRENT.objects == {one.__name__: one.VERSION for one in MESSAGES if one.VERSION != "1.0"}
    assert [one.name for one in METHODS if is_past(one.since, one.topic.version_in(CURRENT))] == []
    assert CURRENT.api == str(versions.MAXIMUM)
    oldest = max(FIRST_RELEASE, CURRENT.number - MOST_APART)
    assert [release.number for release in RELEASES] == list(range(oldest, CURRENT.number + 1))
