# shellcheck shell=bash
# The sdist, the wheel and a git URL of the service and of the plugins, each installed by pip outside the checkout.
need git git
# shellcheck source=tools/conda.sh
. tools/conda.sh

oldest=$(python_of 3.11)
newest=$(python_of 3.13)
CYBORG_PYTHON_3_11=$oldest CYBORG_PYTHON_3_13=$newest pytest -q -n 2 --only packaging "$@"
