"""FPGA cards: Intel's, AMD's Alveos and Inspur's."""
