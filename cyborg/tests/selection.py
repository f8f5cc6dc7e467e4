"""A pytest plugin: `--only NAME` selects the tests that one of the scripts in tools/tiers/ runs.

A test that is in none of the folders below, and is not marked `slow`, is quick. So no test is left out.
`--gate` then takes away those that are marked `periodic`.
"""

from pathlib import Path

_TESTS = Path(__file__).parent
# These folders need more than Python.
_FOLDERS = {
    "cloud": "cloud",
    "dashboard": "dashboard",
    "devstack": "devstack",
    "faults": "services",
    "guest": "guest",
    "kernel": "kernel",
    "packaging": "packaging",
    "services": "services",
}
_PYTHON_ONLY = ("quick", "slow", "database")
SELECTIONS = {*_PYTHON_ONLY, *_FOLDERS.values()}


def _selection_by_folder(path):
    return next((name for folder, name in _FOLDERS.items() if path.is_relative_to(_TESTS / folder)), None)


def _selections(item):
    if name := _selection_by_folder(item.path):
        return {name}
    speed = "slow" if item.get_closest_marker("slow") else "quick"
    return {speed, "database"} if item.get_closest_marker("database") else {speed}


def pytest_addoption(parser):
    parser.addoption("--only", choices=sorted(SELECTIONS), help="Run only the tests of this selection.")
    parser.addoption("--gate", action="store_true", help="Leave out the tests that are marked periodic.")


def pytest_ignore_collect(collection_path, config):
    """Importing the other tiers' tests takes time, and may need what this tier does not install."""
    wanted = config.getoption("only")
    if wanted and collection_path.parent == _TESTS:
        folder = None if wanted in _PYTHON_ONLY else wanted
        return _selection_by_folder(collection_path) != folder or None
    return None


def pytest_collection_modifyitems(config, items):
    only, is_gate = config.getoption("only"), config.getoption("gate")

    def is_wanted(item):
        return only in (None, *_selections(item)) and not (is_gate and item.get_closest_marker("periodic"))

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)
