"""What is compared of the things that a release's users have stored."""

import json
from pathlib import Path

from checkout import Checkout

# What a file's steps decide by themselves, whatever the engine's placement.
REPLAY_FIGURES = ("allocations", "failed_allocations", "recorded_refusals", "peak_live_bytes", "policy_faults")


def replay_figures(checkout: Checkout, recording: Path) -> dict[str, object]:
    """A cut or doubtful file would replay with a warning."""
    result = json.loads(checkout.run(checkout.command, "replay", recording, "--json").stdout or "{}")
    return {name: result.get(name) for name in (*REPLAY_FIGURES, "warnings")}
