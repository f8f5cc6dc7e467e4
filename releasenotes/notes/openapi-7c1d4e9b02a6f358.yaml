---
features:
  - |
    ``GET /v2/openapi.json`` gives an OpenAPI 3.1 document for the microversion that the call asks for. Its
    policy rule is ``cyborg:openapi:get``.
fixes:
  - |
    Erasing an NVMe disk no longer fails on portable builds of Python, such as conda-forge's.
  - |
    A package that is built from a tree without ``.git`` now has its migrations and the simulator's default
    rack, and one from a clone of depth 1 is no longer numbered 0.0.0.
other:
  - |
    Wheels no longer hold the tests.
