"""Python runs this in every process that a test starts. Collecting garbage while PyTorch is
imported, and again at exit, would otherwise take a third of a short process's time."""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
