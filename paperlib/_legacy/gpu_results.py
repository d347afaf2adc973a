"""The plan by which `make gpu-results` once shared out its minutes."""

from paperlib.config import TABLE1

ROWS = (TABLE1[2], TABLE1[3], TABLE1[0])
PRETRAINING_SHARE = 0.2
UPDATING_SHARE = 0.75
