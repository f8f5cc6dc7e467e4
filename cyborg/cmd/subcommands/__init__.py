"""Internal: each is imported only when it is run, so that none waits for the libraries of another."""
