# shellcheck shell=bash
# Needs only Python: SQLite, a real Placement and simulated hosts.
ruff check .
ruff format --check --quiet .
lint-imports --no-logo
python tools/private_names.py
# mypy uses one core, so the tests start beside it.
beside mypy -- pytest -q -n 2 --dist worksteal --only quick "$@"
