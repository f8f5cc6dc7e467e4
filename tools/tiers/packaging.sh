# shellcheck shell=bash
# The sdist, the wheel and a git URL, each installed outside the checkout on two Pythons.
need git git
# shellcheck source=tools/conda.sh
. tools/conda.sh

oldest=$(python_of 3.11)
newest=$(python_of 3.13)
CYBORG_PYTHON_3_11=$oldest CYBORG_PYTHON_3_13=$newest pytest -q -n 2 --only packaging "$@"
