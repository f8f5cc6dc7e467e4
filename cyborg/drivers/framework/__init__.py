"""Loading drivers, and deciding which devices the operator has delegated to each."""
