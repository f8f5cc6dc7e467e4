"""Internal: how pecan and WSME are set up to serve the controllers."""
