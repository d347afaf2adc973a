"""The stages of the deep and digit tasks, as the tuples that they were before `config.Stage`."""

from dataclasses import replace

from paperlib.tasks import deep, digits

DEEP = tuple((data.setting, data.max_equations, recipe) for _, data, recipe in deep._STAGES)
DIGITS = tuple((replace(data, fresh=0), recipe) for _, data, recipe in digits._STAGES)
