"""Network cards: the generic SR-IOV driver, and the vendors' tables over it."""
