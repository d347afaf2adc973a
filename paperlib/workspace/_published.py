"""What is published: the models that `load` offers, and the seeds beyond the paper's five."""

from paperlib.config import MODELS, PUBLISHED_SEEDS

SHIPPED_MODELS = (*MODELS, "ponder-general", "ponder-modular", "ponder-digits", "ponder-deep")
STUDY_SEEDS = PUBLISHED_SEEDS[:3]  # of controls and studies
VERDICT_SEEDS = tuple(range(10, 22))  # trained after the rules that judge them were committed
