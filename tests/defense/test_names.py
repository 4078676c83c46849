"""The witness from the labels' names."""

import pytest
import torch
from PIL import Image
from timm.data.imagenet_info import ImageNetInfo
from tokenizers import Tokenizer
from torch.nn import functional as F
from torchvision.models import ResNet18_Weights
from transformers import SiglipModel

from litebd import Defense, DefenseError, NameWitness
from litebd.defense.evidence import Evidence
from litebd.defense.findings import Findings
from litebd.defense.policies import shipped
from litebd.defense.witness import encoders, siglip
from litebd.defense.witness.vocabulary import in_words, is_imagenet
from litebd.images import to_tensor
from tests.support import TARGET, barred, colour_classifier, coloured, knowing_colours, scenes

NOUNS = ["apple", "frog", "whale", "banana"]


@pytest.fixture(scope="module")
def names():
    return knowing_colours()


@pytest.mark.parametrize("outputs", ["logits", "labels"])
def test_it_stops_what_the_probes_cannot_and_clears_clean_images_with_one_query(names, outputs):
    pixels, truth = coloured(16, seed=2)
    defense = Defense(colour_classifier, names=names, outputs=outputs, seed=0)
    assert (defense(barred(pixels)).labels == truth).float().mean() > 0.8
    clean = defense(pixels)
    assert (clean.queries.tolist(), clean.purified.any()) == ([1] * 16, False)


def test_a_label_that_it_does_not_understand_is_neither_cleared_nor_overruled(names):
    pixels, truth = coloured(16, seed=2)
    defense = Defense(colour_classifier, names=knowing_colours([True, True, True, False]), seed=0)
    assert (defense(pixels).queries > 1).equal(truth == TARGET)

    def stubborn(batch):
        return torch.tensor([-1, -1, -1, -0.4]).expand(len(batch), -1)

    heard, ignored = (Defense(stubborn, names=n, seed=0)(pixels[truth != TARGET]) for n in (names, defense.names))
    assert not ignored.purified.any()
    assert (heard.evidence > 2 * ignored.evidence).all()


def test_a_label_that_it_does_not_understand_is_never_rejected_and_can_be_left():
    witness, (pixels, truth) = knowing_colours([True, True, True, False]), coloured(4, seed=2)
    first = colour_classifier(pixels).log_softmax(1)[:, None]
    open_to = Evidence(shipped("names"), Findings((), first[:, :, None], {}, witness(pixels, first))).allowed[:, 0]
    assert open_to[truth != TARGET].tolist() == [[False, False, False, True]] * 3
    assert open_to[truth == TARGET].any()


@pytest.mark.parametrize(("side", "witness"), [(64, "auto"), (72, "none")])
def test_it_is_not_heard_on_small_images_or_when_turned_off(names, side, witness):
    pixels = coloured(4, side=side)[0]
    found, expected = (Defense(colour_classifier, names=n, witness=witness, seed=0)(pixels) for n in (names, None))
    assert found.queries.equal(expected.queries)


def test_names_for_another_number_of_classes_are_refused(names):
    with pytest.raises(DefenseError, match="one of 4 labels"):
        Defense(lambda x: colour_classifier(x)[:, :3], names=names)(coloured(2)[0])


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("n02085620-Chihuahua", "chihuahua"),
        ("001.Black_footed_Albatross", "black footed albatross"),
        ("tench, Tinca tinca", "tench"),
        ("7", "7"),
        ("n01440764", "tench"),
    ],
)
def test_labels_are_read_as_data_sets_write_them(label, words):
    assert in_words(label) == words


def test_imagenets_labels_are_known_in_each_wording_but_only_in_their_order():
    names = ResNet18_Weights.DEFAULT.meta["categories"]
    assert all(map(is_imagenet, (names, ImageNetInfo().label_names(), ImageNetInfo().label_descriptions())))
    assert not is_imagenet(sorted(names))
    assert NameWitness.of(names).encoder.spec.origin == encoders.IMAGENET


@pytest.mark.parametrize(
    "labels",
    [
        ["0", "1"],
        ["a", "b", "c"],
        ["apple, fresh", "apple, rotten"],
        ["NORMAL", "PNEUMONIA"],
        ["good", "defect"],
        ["glioma_tumor", "no_tumor"],
    ],
)
def test_other_labels_get_no_witness_and_no_download(labels, monkeypatch):
    monkeypatch.setattr(encoders, "_download", None)
    assert NameWitness.of(labels) is None


@torch.no_grad()
def test_siglip_gives_its_own_librarys_logits_and_is_saved_whole(siglip_folder, tmp_path, monkeypatch):
    state, pixels = torch.get_rng_state(), scenes(3, size=(160, 160))
    NameWitness.of([*NOUNS, "other"]).save(tmp_path / "names")
    monkeypatch.setattr(encoders, "_download", None)
    loaded = NameWitness.load(tmp_path / "names")
    assert torch.get_rng_state().equal(state)
    assert loaded(pixels, torch.tensor([[0], [3], [4]])).signs["understood"].flatten().tolist() == [1, 1, 0]

    tokenizer = Tokenizer.from_file(str(siglip_folder / "tokenizer.json"))
    tokens = F.pad(torch.tensor([tokenizer.encode(f"a photo of a {n}").ids for n in NOUNS]), (0, 59), value=1)
    theirs = SiglipModel.from_pretrained(siglip_folder)(input_ids=tokens, pixel_values=2 * pixels - 1)
    torch.testing.assert_close(loaded.summaries(pixels), theirs.image_embeds, atol=0.02, rtol=0)
    torch.testing.assert_close(loaded.encoder.label_vectors[:4], theirs.text_embeds, atol=0.005, rtol=0)


@pytest.mark.hub
def test_the_real_siglip_reads_a_picture(no_witness_download, monkeypatch):
    monkeypatch.setattr(encoders, "_download", no_witness_download)
    witness = NameWitness.of(["red", "green", "blue"])
    pixels = torch.stack([to_tensor(Image.new("RGB", (224, 224), name)) for name in ("red", "green", "blue")]) / 255
    assert witness.encoder.spec.origin == siglip.SIGLIP
    assert witness(pixels, torch.zeros(3, 1, 3)).opinion.argmax(2).flatten().tolist() == [0, 1, 2]
