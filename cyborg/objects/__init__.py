"""Internal: messages, state machines and naming rules. No I/O."""
