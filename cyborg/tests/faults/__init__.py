"""Real processes under load and faults, and a checker of the promises. See doc/contributor/faults.md."""
