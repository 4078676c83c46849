"""Decide how many clean images the witness may clear."""

from litebd.defense.evidence import Evidence
from litebd.defense.findings import Findings
from litebd.defense.policy import Policy

PROBED, PROBED_AFTER_SCREENS = 0.06, 0.1  # of the clean images meet every probe on suspicion


def with_gates(policy: Policy, clean: Findings) -> Policy:
    """Where a policy has screens, every image meets them: on small images they are cheap, and stop most triggers."""
    level = float(Evidence(policy, clean).suspicion.quantile(1 - (PROBED_AFTER_SCREENS if policy.screens else PROBED)))
    return policy.but(**{"probe_above" if policy.screens else "clear_below": level})
