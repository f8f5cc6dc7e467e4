"""OpenStack's services start a fifth sooner if they collect garbage less often."""

import gc

gc.set_threshold(50_000)
