import hashlib
import json
from pathlib import Path

import pytest
import torch

from litebd import Defense
from litebd.defense.policies import released
from litebd.defense.policies.released import released_policy
from tests.defense.released import cases, summary

CASES = cases()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("version", [1, 2])
def test_a_released_rule_keeps_its_answers_and_its_evidence(version, case):
    classifier, pixels, options = CASES[case]
    defense = Defense(classifier, seed="recorded", detector="compact" if version > 1 else "none", **options)
    defense.policy = released_policy(version, large=False, repairer=False)
    expected = json.loads(Path(__file__).with_name(f"version-{version}.json").read_bytes())[case]
    found = summary(defense(pixels))
    differs = torch.stack([(torch.tensor(found[key]) - torch.tensor(expected[key])).abs() > 0.05 for key in expected])
    assert differs.any(0).sum() <= 1  # another processor may round one pixel of one probe the other way


def test_the_released_policies_are_frozen():
    files = sorted(Path(released.__file__).parent.glob("*.json"))
    digest = hashlib.sha256(json.dumps([json.loads(path.read_bytes()) for path in files]).encode()).hexdigest()
    assert (len(files), digest[:16]) == (8, "d44f79f6d3a6d0ba")
