"""Work out what a classifier's scores mean, and name its classes."""

from torch import Tensor

from litebd.defense.classifier import guess_outputs
from litebd.errors import LiteBDError


def output_kind(scores: Tensor, problem_type: str | None) -> tuple[str, str | None]:
    """A value for `outputs`; and, where the scores and the configuration leave a doubt, the other that fits."""
    if problem_type == "regression":
        raise LiteBDError("the model's problem_type is regression; if it does classify, say how with --set outputs=...")
    rows = scores.reshape(len(scores), -1)
    single, bounded = rows.shape[1] == 1, bool(((rows >= 0) & (rows <= 1)).all())
    if single and not rows.is_floating_point():
        return "labels", None
    if problem_type:  # Transformers' models give logits
        return "multi-logits" if problem_type.startswith("multi_label") and not single else "logits", None
    kind = guess_outputs(rows.float(), lambda: bounded)
    if kind == "probabilities" and not single:
        return "labels" if ((rows == 0) | (rows == 1)).all() else kind, None
    return kind, "logits" if bounded else None if single else "multi-logits"


def class_names(names: list[str] | None, scores: Tensor, kind: str) -> list[str]:
    classes = scores[0].numel()
    if classes == 1 and not scores.is_floating_point():
        if names is None or len(names) <= scores.max():
            raise LiteBDError("the model gives labels only, so pass --labels with a name for every class")
        return names
    if classes == 1 and not kind.startswith("multi"):
        classes, names = 2, [f"not {names[0]}", *names] if names and len(names) == 1 else names
    if names is not None and len(names) != classes:
        raise LiteBDError(f"there are {len(names)} labels but the model has {classes} classes; check --labels")
    return names or [str(index) for index in range(classes)]
