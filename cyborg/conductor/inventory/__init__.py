"""Making the records of hosts and devices follow the agents' reports."""
