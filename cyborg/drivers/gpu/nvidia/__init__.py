"""NVIDIA GPUs: whole, as vGPUs of one type, or sliced on demand.

The driver is three classes, each of which extends the one before. `cards.py` handles a GPU that is either
whole or sliced, `whole_or_sliced.py` one that changes between the two, and `driver.py` adds NVSwitch boards.
"""
