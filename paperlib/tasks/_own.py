"""What this process has met of its user's own."""

from typing import Any

# Users' classes and examples that this process has met. A label has a digest of what it names.
# Under a run's key is what its class did when the run was asked for.
OWN: dict[str, Any] = {}
