"""Any PCI function or mediated device, and the code that other PCI drivers build on."""
