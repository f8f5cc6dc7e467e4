---
fixes:
  - |
    An operator's reset of a card with VFs, or of a sliced GPU, now finishes after a reboot or a crash of the
    agent has interrupted it. It used to fail, and to quarantine all of the card's handles.
