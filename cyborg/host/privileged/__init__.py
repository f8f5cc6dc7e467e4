"""The line between the agent and its privileged helper.

Both processes read the same configuration and make the same drivers. Whatever a driver does as root is a
method of an object of actions, which it gives to `Machine.privileged`. A call then takes four steps:

1. In the agent, the object is replaced by a proxy, which sends the call as JSON (`channel.proxy`).
2. oslo.privsep carries it to the helper, through the one entry point in `cyborg.privsep`.
3. The helper checks the arguments' types, and calls its own copy of the object (`channel.Registry`).
4. The action asks the `guard.DelegationGuard` whether the device is delegated, and only then touches it.
   The guard answers from the helper's own configuration, so it does not have to trust the agent.

`control.Control` has the actions that all PCI drivers share. `cyborg.drivers.machines` puts either side
together. On a simulated host there is no helper, and step 2 is left out.
"""
