---
features:
  - |
    ``GET /v2/openapi.json`` gives an OpenAPI 3.1 document for the microversion that the call asks for. Its
    policy rule is ``cyborg:openapi:get``.
