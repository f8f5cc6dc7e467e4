upgrade:
  - |
    **FPGAs and images**

    - An FPGA whose image Cyborg has no record of is no longer offered as it is, and at this upgrade that is true of every
      FPGA. An idle one gets the last public image that Cyborg loaded, or else its ``default_bitstream``. A held one gets
      that at its release. A card with neither image goes to ``error``, and its other functions go off offer. So give each card a
      ``default_bitstream`` before the upgrade. Otherwise program it afterwards, or vouch for what it runs with
      ``openstack accelerator operation create clean DEVICE``. On an N3000 the overwrite is a flash write, which waits until
      the card's NICs are free.
    - An FPGA that a tenant has held whole, as every Alveo and Inspur card is, is programmed again at each release. It goes to
      ``error`` if there is no image to load. Give it a ``default_bitstream``, or give tenants only a VF with
      ``"num_vfs": 1``. Where tenants trust each other, you can instead put ``"allow_unknown_image": true`` in its
      ``device_spec``. Inspur's cards need that key, or a clean after each tenant.
    - A NIC that has a ``default_bitstream``, and whose first port has been neither bound nor programmed, is loaded with that
      image once all of its ports are free. So is such an FPGA that has ``allow_unknown_image``.
    - An image whose signature is malformed is refused even without ``[bitstreams] require_signature``. So is one whose
      signature does not match its content, if the signer's certificate is in ``certificate_directory``. Sign such an image
      again, or remove its signature.
    - ``fpgaconf`` must be that of OPAE 1.3 or later.
security:
  - |
    A tenant's FPGA image no longer reaches the next tenant when its card is moved, the agent's state is lost, a cloud is
    taken over, or the design has the id of the one that it replaced. A clean cannot vouch for the design that a tenant has
    left in a programmable FPGA: program the card, or give it a ``default_bitstream``.
  - |
    Only admins and an image's own project see the id, the function and the traits of a private image. That holds for
    deployables, attributes, hosts, capacity, operations and profiles.
fixes:
  - |
    If an FPGA rejects an image at a bind, that image is overwritten, and the card is offered again without an operator.
  - |
    A failed ``xrt-smi reset`` no longer counts as a clean, and an ``.xclbin`` with the UUID of the last one is really loaded.
    An Alveo whose AXI firewall has tripped is offered again after its reset.
  - |
    A flash write does not start on a kernel that cannot reload the card, or while the card's other functions cannot be read.
  - |
    A ``.gbs`` can be loaded into an N6000, whose port reports no function id.
