"""Intel's FPGA cards with OPAE's tools, and Alveos with XRT's."""

from cyborg.sim.hardware.fpga import alveo, intel, opae

__all__ = ["alveo", "intel", "opae"]
