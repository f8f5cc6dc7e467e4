# shellcheck shell=bash
# Needs only Python: SQLite, a real Placement and simulated hosts.
ruff check .
ruff format --check --quiet .
mypy
lint-imports --no-logo
sphinx-build --quiet --fail-on-warning --fresh-env doc doc/build/html
pytest -q -n 3 cyborg/tests/unit cyborg/tests/{conformance,drivers,functional,manual,openapi,programs} "$@"
