"""The demo: a Fashion-MNIST classifier with a patch backdoor and a stripe backdoor."""

from dataclasses import replace

from litebd.archive.building import Order
from litebd.files import DEMO


def with_demo(order: Order) -> Order:
    """Fill an order for `--model demo` with what the demo needs."""
    usual = {} if order.like else {"seed": "demo", "response": "detailed", "outputs": "logits"}
    return replace(
        order,
        source=replace(order.source, location=str(DEMO / "model.safetensors"), architecture="litebd:small_cnn"),
        settings=usual | order.settings,
        preprocessing={"size": (28, 28), "mean": (0,), "std": (1,)} | order.preprocessing,
        labels=order.labels or DEMO / "labels.txt",
    )
