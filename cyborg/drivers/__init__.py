"""Internal: one module per kind of hardware, and the rules that delegate devices to them."""
