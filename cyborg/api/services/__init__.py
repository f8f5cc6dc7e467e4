"""Internal: what the API does beyond reading the database or calling a conductor. It knows no HTTP."""
