"""A module or package for each kind of simulated hardware; all are loaded. See cyborg.sim.parts."""
