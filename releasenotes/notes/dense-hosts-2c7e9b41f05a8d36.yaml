fixes:
  - |
    A bind or a release no longer makes the agent scan its whole host, or examine a card's other VFs. The agent looks
    at the function, its IOMMU group and its parent, and scans the host only if one of them has changed. A change
    elsewhere that the kernel does not announce, such as a link that goes down, shows at the next timed scan
    (``[agent] rescan_interval``), and is still checked before each bind.
