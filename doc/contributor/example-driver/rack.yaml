hosts:
  cn1:
    options:
      agent: {enabled_drivers: acme_driver}
      acme_driver:
        device_spec:
          - {vendor_id: ac3e, num_vfs: 2, pool: zip}
    devices:
      - {address: "0000:3b:00.0", ids: "ac3e:0200", driver: acme, total_vfs: 8}
      - {address: "0000:5e:00.0", ids: "ac3e:0200", driver: acme, total_vfs: 8}
