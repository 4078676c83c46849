import pytest
import torch

from litebd.archive.answers import class_names, output_kind
from litebd.errors import LiteBDError

LOGITS = 3 * torch.randn(8, 4, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("scores", "problem_type", "expected"),
    [
        (LOGITS, None, ("logits", "multi-logits")),
        (LOGITS, "single_label_classification", ("logits", None)),
        (LOGITS, "multi_label_classification", ("multi-logits", None)),
        (LOGITS.softmax(1), None, ("probabilities", None)),
        (LOGITS.sigmoid(), None, ("multi-probabilities", "logits")),
        (LOGITS[:, :1], None, ("logits", None)),
        (LOGITS[:, 0].sigmoid(), None, ("probabilities", "logits")),
        (LOGITS.argmax(1), None, ("labels", None)),
        (torch.eye(4), None, ("labels", None)),
    ],
)
def test_the_kind_of_output(scores, problem_type, expected):
    assert output_kind(scores, problem_type) == expected


def test_one_score_means_two_classes():
    assert class_names(["tumour"], LOGITS[:, :1], "logits") == ["not tumour", "tumour"]
    assert class_names(None, LOGITS[:, 0], "logits") == ["0", "1"]
    assert class_names(["tumour"], LOGITS[:, :1], "multi-logits") == ["tumour"]
    with pytest.raises(LiteBDError, match="3 labels but the model has 2"):
        class_names(["a", "b", "c"], LOGITS[:, :1], "logits")
