---
fixes:
  - |
    A conductor no longer drops the calls that reach it as it stops, which failed with 503. One of release 18
    still does, so stop those while the API is quiet.
