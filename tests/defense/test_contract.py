"""One contract for every policy and every kind of output."""

from functools import cache

import pytest
import torch

from litebd import Calibration, Defense, DefenseError, LiteBDError
from litebd.defense import probed
from litebd.defense.engine import judge
from litebd.defense.policies import FOLDER, shipped
from litebd.defense.policies.released import released_policy
from litebd.defense.policy import Policy
from litebd.defense.witness.encoders import AUTO
from tests.support import barred, colour_classifier, coloured, knowing_colours

OUTPUTS = {
    "logits": lambda scores: scores,
    "probabilities": lambda scores: scores.softmax(1),
    "labels": lambda scores: scores.argmax(1),
    "binary": lambda scores: scores[:, 3] - scores[:, :3].amax(1),
    "multi-logits": lambda scores: scores + 6,
}
_SUMS = {"evidence": [{"doubt": 1, "lead: first": 0.1, "bias": -1}], "suspicion": [{"doubt": 1}], "threshold": 1}
_SUMS["support"] = [{"witness": 1}]
_LEAN = Policy(name="no screens", witness=True, clear_below=0, probes=("restored",), scores=_SUMS, labels=_SUMS)
POLICIES = {path.stem: shipped(path.stem) for path in sorted(FOLDER.glob("*.json"))}
POLICIES |= {f"version {version}": released_policy(version, False, False) for version in (1, 2)}
POLICIES |= {"no screens": _LEAN, "no probes": _LEAN.but(probes=())}
del POLICIES["names-imagenet"]  # it differs from `names` in one number
CASES = [(p, o) for p in POLICIES for o in OUTPUTS if p != "names" or o not in ("binary", "multi-logits")]
SIDE = 66
CLEAN = coloured(3, seed=2, side=SIDE)[0]
PIXELS = torch.cat([CLEAN[:2], barred(CLEAN[1:])])


def options_for(outputs):
    return {"outputs": "logits" if outputs == "binary" else outputs, "seed": 0, "false_alarms": 0.2}


@cache
def fitted_witness(outputs):
    defense = Defense(lambda x: OUTPUTS[outputs](colour_classifier(x)), witness=AUTO[1], **options_for(outputs))
    return defense.calibrate(coloured(40, seed=1, side=SIDE)[0]).model_copy(update={"made_with": {}})


@cache
def built(name, outputs):
    policy, classifier = POLICIES[name], lambda x: OUTPUTS[outputs](colour_classifier(x))
    names = knowing_colours() if name == "names" else None
    calibration = fitted_witness(outputs.replace("probabilities", "logits")) if policy.witness and not names else None
    defense = Defense(classifier, policy=policy, calibration=calibration, names=names, **options_for(outputs))
    asked = []
    return defense, classifier, defense.around(lambda x: asked.append(len(x)) or classifier(x))(PIXELS), sum(asked)


@pytest.mark.parametrize(("name", "outputs"), CASES)
class TestEveryPolicy:
    def test_an_answer_is_the_undefended_one_or_a_new_one_that_is_accounted_for(self, name, outputs):
        defense, classifier, answers, asked = built(name, outputs)
        undefended = Defense(classifier, rule="none", **options_for(outputs))
        before, returned, alone = undefended(PIXELS), undefended(answers.pixels), ~answers.purified
        assert answers.pixels[alone].equal(PIXELS[alone])
        assert answers.original_labels.equal(before.labels)
        assert answers.labels[~answers.consensus].equal(returned.labels[~answers.consensus])
        if answers.probabilities is not None:
            assert answers.probabilities[alone].equal(before.probabilities[alone])
            own = ~answers.consensus
            torch.testing.assert_close(answers.probabilities[own], returned.probabilities[own])
        changed = (answers.on != before.on).any(1) if answers.multi_label else answers.labels != before.labels
        assert changed.equal(answers.purified)
        assert answers.purified.equal(answers.evidence > defense.policy.threshold_for(outputs != "labels"))
        assert answers.queries.sum() == asked
        assert (answers.witness_labels >= 0).all() == defense.policy.witness
        assert (answers.oddness != 0).all() == (defense.calibration is not None)

    def test_an_answer_does_not_depend_on_its_batch(self, name, outputs, monkeypatch):
        defense, _, together, _ = built(name, outputs)
        monkeypatch.setattr(probed, "chunk_size", lambda _: 1)
        apart = defense(PIXELS[[3, 0]])
        for field in ("labels", "stage", "queries", "consensus"):
            assert getattr(apart, field).equal(getattr(together, field)[[3, 0]]), field
        torch.testing.assert_close(apart.evidence, together.evidence[[3, 0]], atol=0.1, rtol=0.05)

    def test_judging_every_probes_findings_gives_the_served_evidence(self, name, outputs):
        defense, _, answers, _ = built(name, outputs)
        findings = defense.findings(PIXELS[2:], defense.policy, defense.witness)
        unscanned = answers.queries[2:] <= 1 + len(defense.policy.probes)
        found = judge(defense.policy, findings).evidence
        torch.testing.assert_close(found[unscanned], answers.doubts[2:][unscanned], atol=0.1, rtol=0.05)

    def test_a_failure_in_the_last_query_sends_no_answer(self, name, outputs):
        (defense, classifier, answers, _), asked = built(name, outputs), []

        def failing(pixels):
            asked.append(len(pixels))
            scores = classifier(pixels)
            return (
                scores
                if sum(asked) < answers.queries[3]
                else scores * 0 - 1
                if outputs == "labels"
                else scores * torch.nan
            )

        with pytest.raises(DefenseError, match="NaN"):
            defense.around(failing)(PIXELS[3:])


@pytest.mark.parametrize("name", POLICIES)
def test_a_policy_is_stored_whole(name, tmp_path):
    policy = POLICIES[name].but(threshold=1.5)
    Calibration(threshold=1.5, false_alarms=0.1, interval=(0, 1), images=9, policy=policy).save(tmp_path / "saved")
    assert Calibration.load(tmp_path / "saved").policy == policy


def test_a_policy_computes_only_what_it_names():
    defense, _, answers, _ = built("no screens", "logits")
    assert answers.queries.tolist() == [1, 1, 2, 2]
    assert answers.labels.tolist() == [0, 1, 1, 2]
    lean = defense.around(colour_classifier)
    lean.detector = None
    assert lean(PIXELS).labels.equal(answers.labels)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"screens": {"band": 1}}, "not among its probes"),
        ({"marks": {"mark": 1}}, "need screens"),
        ({"probes": ("sideways",)}, "unknown probe 'sideways'"),
        ({"scores": _SUMS | {"evidence": [{"hunch": 1}]}}, "weighs 'hunch'"),
        ({"scores": None}, "not for a classifier that gives scores"),
    ],
)
def test_a_policy_that_cannot_run_is_refused(changes, message):
    with pytest.raises(LiteBDError, match=message):
        built("no screens", "logits")[0](PIXELS, _LEAN.but(**changes))


def test_a_policy_never_runs_without_its_witness():
    with pytest.raises(LiteBDError, match="needs a witness"):
        Defense(colour_classifier, policy=_LEAN)(PIXELS)
