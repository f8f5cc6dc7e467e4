# shellcheck shell=bash
# Needs only Python: SQLite, a real Placement and simulated hosts.
ruff check .
ruff format --check --quiet .
lint-imports --no-logo
python tools/private_names.py
# mypy uses one core, so the tests start beside it. They have more workers than cores, since some wait.
beside mypy -- pytest -q -n 3 --dist worksteal --only quick "$@"
