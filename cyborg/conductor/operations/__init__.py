"""The agents' work: its queue, its deadlines, and what operators start."""
