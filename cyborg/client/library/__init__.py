"""Internal: the code behind the names that `cyborg.client` exports, and behind the commands."""
