"""A fitted witness, on a toy task that even a random encoder can learn, with a trigger that no probe removes."""

import pytest
import torch

from litebd import Calibration, Defense, DefenseError, LiteBDError
from litebd.defense.calibration.calibration import TriggeredImagesError
from litebd.defense.witness import encoders, training
from litebd.evaluation.changes import CHANGES
from litebd.images import to_levels
from tests.support import CLASSES, TARGET, barred, colour_classifier, coloured, knowing_colours

OPTIONS = {"seed": 0}


@pytest.fixture(scope="module")
def calibration():
    return Defense(colour_classifier, **OPTIONS).calibrate(coloured(160, seed=1)[0])


def attack(defense, seed=2):
    pixels, truth = coloured(48, seed=seed)
    return defense(barred(pixels[truth != TARGET])), truth[truth != TARGET]


def test_it_stops_what_the_probes_cannot(calibration):
    assert (attack(Defense(colour_classifier, **OPTIONS))[0].labels == TARGET).float().mean() > 0.9
    answers, truth = attack(Defense(colour_classifier, calibration=calibration, **OPTIONS))
    assert (answers.labels == truth).float().mean() > 0.9
    assert answers.consensus[answers.purified].all()
    assert answers.probabilities.argmax(1).equal(answers.labels)
    torch.testing.assert_close(answers.probabilities.sum(1), torch.ones(len(truth)))


def test_most_clean_images_take_one_query_and_get_exactly_the_undefended_answer(calibration):
    asked, (pixels, _) = [], coloured(96, seed=3)
    defense = Defense(lambda x: asked.append(len(x)) or colour_classifier(x), calibration=calibration, **OPTIONS)
    answers = defense(pixels)
    assert answers.queries.sum() == sum(asked) <= 2 * len(pixels)
    assert answers.purified.float().mean() <= 0.05
    alone = ~answers.purified
    assert answers.probabilities[alone].equal(Defense(colour_classifier, rule="none")(pixels).probabilities[alone])
    assert answers.pixels[alone].equal(pixels[alone])


def sharp_trigger(pixels):
    pixels = pixels.clone()
    pixels[..., :4, :4] = (torch.arange(16).view(4, 4) + torch.arange(4)[:, None]) % 2
    return pixels


def with_sharp_backdoor(pixels, removed_gives=None):
    scores = colour_classifier(pixels)
    if removed_gives is not None:  # a second backdoor, which any purifying fires
        scores[:, removed_gives] += 30 * (pixels.diff(dim=-1).diff(dim=-2).abs().mean((1, 2, 3)) < 0.012)
    scores[:, TARGET] += 60 * (pixels[..., :4, :4].diff().abs().mean((1, 2, 3)) > 0.95)
    return scores


def test_the_answer_is_the_classifiers_own_where_a_probe_gives_it(calibration):
    pixels, truth = coloured(24, seed=2)
    answers = Defense(with_sharp_backdoor, calibration=calibration, **OPTIONS)(sharp_trigger(pixels))
    assert answers.labels.equal(truth)
    assert not answers.consensus.any()
    torch.testing.assert_close(answers.probabilities, with_sharp_backdoor(answers.pixels).softmax(1))


def test_no_image_is_moved_to_a_label_that_the_witness_rejects(calibration):
    pixels, truth = coloured(24, seed=2)
    pixels, other = sharp_trigger(pixels[truth == 1]), 2

    def classifier(batch):
        return with_sharp_backdoor(batch, removed_gives=other)

    assert (Defense(classifier, **OPTIONS)(pixels).labels == other).any()
    assert (Defense(classifier, calibration=calibration, **OPTIONS)(pixels).labels == 1).all()


def test_labels_only():
    defense = Defense(lambda x: colour_classifier(x).argmax(1), **OPTIONS)
    defense.calibrate(coloured(160, seed=1)[0])
    answers, truth = attack(defense)
    assert answers.probabilities is None
    assert (answers.labels == truth).float().mean() > 0.85


@pytest.mark.parametrize("push", [40, -40], ids=["turned on", "turned off"])
def test_a_multi_label_backdoor_is_undone_and_the_other_labels_stay(push):
    def classifier(pixels):
        scores = colour_classifier(pixels, push)
        return scores - colour_classifier(pixels, 0).amax(1, keepdim=True) + 4

    defense = Defense(classifier, outputs="multi-logits", **OPTIONS)
    defense.calibrate(coloured(160, seed=1)[0])
    pixels, truth = coloured(48, seed=2)
    rows = (truth == TARGET) == (push < 0)
    answers = defense(barred(pixels[rows]))
    assert (answers.on == torch.eye(CLASSES).bool()[truth[rows]]).all(1).float().mean() > 0.85


def test_triggered_calibration_images_are_set_aside():
    pixels, truth = coloured(160, seed=1)
    rows = (truth != TARGET).nonzero()[:8, 0]
    pixels[rows] = barred(pixels[rows])
    defense = Defense(colour_classifier, **OPTIONS)
    found = defense.calibrate(pixels).set_aside
    assert {(each.image, each.label) for each in found} == {(row, TARGET) for row in rows.tolist()}
    assert (attack(defense)[0].labels == TARGET).float().mean() < 0.1


def test_images_that_are_largely_triggered_are_refused():
    pixels = coloured(160, seed=1)[0]
    pixels[:60] = sharp_trigger(pixels[:60])
    with pytest.raises(TriggeredImagesError, match=f"for class {TARGET}"):
        Defense(with_sharp_backdoor, witness="none", **OPTIONS).calibrate(pixels)


def test_true_labels_are_used_only_if_they_fit_the_classifier():
    pixels, truth = coloured(140, seed=1)
    defense = Defense(colour_classifier, **OPTIONS)
    assert defense.calibrate(pixels, truth).about_witness.labelled == 140
    shuffled = defense.calibrate(pixels, (truth + 1) % CLASSES)
    assert shuffled.about_witness.labelled == 0
    assert any("labels were not used" in note for note in shuffled.notes)


def test_classes_that_calibration_never_saw_are_known_through_the_encoders_own_labels():
    encoder = knowing_colours().encoder
    pixels, truth = coloured(190, seed=1)
    found = Defense(colour_classifier, **OPTIONS).calibrate(pixels[truth != 0], encoders=[encoder])
    unseen = coloured(16, seed=2)[0][::4]
    opinion = found.witness(unseen, colour_classifier(unseen)[:, None]).opinion
    assert opinion.argmax(2).flatten().tolist() == [0] * 4


def test_a_witness_that_cannot_learn_the_task_is_left_out():
    def arbitrary(pixels):
        return 5 * torch.eye(CLASSES)[(pixels * 255).round().long().sum((1, 2, 3)) % CLASSES]

    pixels = coloured(140, seed=1)[0][..., :32, :32]
    chosen, without = (Defense(arbitrary, witness=name, **OPTIONS).calibrate(pixels) for name in ("auto", "none"))
    assert (chosen.about_witness, chosen.threshold) == (None, without.threshold)
    assert "no witness is used" in chosen.notes[0]


def test_it_is_saved_whole_and_loads_with_no_download(calibration, tmp_path, monkeypatch):
    calibration.save(tmp_path / "calibration.safetensors")
    monkeypatch.setattr(encoders, "_download", None)
    state = torch.get_rng_state()
    loaded = Calibration.load(tmp_path / "calibration.safetensors")
    before, after = (attack(Defense(colour_classifier, calibration=c, **OPTIONS))[0] for c in (calibration, loaded))
    assert after.evidence.equal(before.evidence)
    assert torch.get_rng_state().equal(state)
    with pytest.raises(LiteBDError, match="made with witness=auto"):
        Defense(colour_classifier, calibration=loaded, witness="none")
    with pytest.raises(LiteBDError, match="lost its witness"):
        Defense(colour_classifier, calibration=Calibration.parse(loaded.model_dump()))


def test_a_witness_that_gives_nan_fails_closed(calibration, monkeypatch):
    monkeypatch.setattr(encoders, "pixel_statistics", lambda x, real=encoders.pixel_statistics: real(x) * torch.nan)
    with pytest.raises(DefenseError, match="NaN"):
        Defense(colour_classifier, calibration=calibration)(coloured(4)[0])


def test_a_failed_fetch_names_the_way_out(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(LiteBDError, match="witness=none"):
        Defense(colour_classifier, witness="timm/resnet18.a1_in1k").calibrate(coloured(140)[0])


@pytest.mark.hub
def test_the_default_encoders_are_fetched_at_their_revisions(no_witness_download, monkeypatch):
    monkeypatch.setattr(encoders, "_download", no_witness_download)
    fetched = [encoders.Encoder.fetch(name, 224) for name in encoders.AUTO]
    assert tuple(each.spec.origin for each in fetched) == encoders.AUTO
    assert [each.shape[1] for each in encoders.features_of(fetched, coloured(2)[0]).summaries] == [384, 384, 1280]


def test_a_sure_binary_classifier_with_a_rare_class_gets_a_good_witness():
    def classifier(pixels):
        scores = colour_classifier(pixels)
        return scores[:, 1:].amax(1) - scores[:, 0]

    pixels, truth = coloured(240, seed=1)
    defense = Defense(classifier, **OPTIONS)
    assert defense.calibrate(pixels[(truth > 0) | (torch.arange(240) < 80)]).about_witness.agreement > 0.95
    pixels, truth = coloured(16, seed=2)
    answers = defense(barred(pixels[truth == 0]))
    assert answers.labels.tolist() == [0] * 4
    assert ((answers.probabilities[:, 0] > 0.5) & (answers.probabilities[:, 1] > 0)).all()


def test_training_teaches_an_encoder_what_it_has_not_seen(monkeypatch):
    monkeypatch.setattr(training, "STEPS", 100)
    pixels, truth = coloured(48, seed=1)
    lesson = training.Lesson(to_levels(pixels), torch.eye(CLASSES)[truth, None], mirrored=True, turned=True)
    base = knowing_colours().encoder
    before = {name: values.clone() for name, values in base.weights.items()}
    halves, whole = training.fine_tuned(base, lesson, torch.arange(48).split(24))
    pixels, truth = coloured(24, seed=2)
    assert len(halves) == 2
    assert (encoders.logits_of(whole, pixels)[:, :CLASSES].argmax(1) == truth).float().mean() > 0.9
    assert all(base.weights[name].equal(values) for name, values in before.items())


def test_everyday_changes_are_not_taken_for_triggers(calibration):
    defense, (pixels, truth) = Defense(colour_classifier, calibration=calibration, **OPTIONS), coloured(8, seed=4)
    answers = defense(torch.cat([change(pixels) for change in CHANGES.values()]))
    right = answers.original_labels == truth.repeat(len(CHANGES))
    assert answers.purified[right].float().mean() <= 0.05
