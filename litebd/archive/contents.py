"""An unpacked archive, loaded onto a device."""

import json
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from litebd.archive.fast_path import use_graphs
from litebd.archive.manifest import CALIBRATION_FILE, CLASSIFIER_FOLDER, LABELS_FILE, NAMES_FILE, Manifest
from litebd.defense.defense import Defense
from litebd.defense.witness.kinds import load_witness
from litebd.defense.witness.names import NameWitness
from litebd.errors import LiteBDError
from litebd.images import Viewer, decode, to_tensor
from litebd.speedups.graphs import CudaGraphs, Graphed
from litebd.suspect.classifier import Forward, load_classifier


class Contents:
    """Raises if the defense cannot run here. Nothing is read from `folder` afterwards.

    `network` is the classifier's, where the caller has loaded it already.
    """

    def __init__(self, manifest: Manifest, folder: Path, device: torch.device, network: Forward | None = None) -> None:
        self.manifest = manifest
        self.device = device
        self.labels: list[str] = json.loads((folder / LABELS_FILE).read_bytes())
        self.preprocessing = manifest.classifier.preprocessing
        self.takes_inputs = False  # whether an image of the input size is taken as already resized and cropped
        settings = manifest.settings
        self._viewer = Viewer(settings.background, settings.bit_depth) if settings.decoding == "viewer" else None
        half, guarded = manifest.policy.half_precision, settings.rule == "guarded"
        self.classifier = load_classifier(
            manifest.classifier, folder / CLASSIFIER_FOLDER, device, network, twin=half and guarded, may_use_tf32=half
        )
        calibration = manifest.calibration
        if calibration and calibration.about_witness:
            calibration = calibration.model_copy(update={"witness": load_witness(folder / CALIBRATION_FILE)})
        self.defense = Defense(
            self.classifier,
            twin=self.classifier.twin,
            device=device,
            calibration=calibration,
            policy=manifest.policy,
            names=NameWitness.load(folder / NAMES_FILE) if manifest.name_witness else None,
            **manifest.settings.options() | {key: folder / name for key, name in manifest.defense_files().items()},
        )
        self._warm_up()
        self.graphs: list[Graphed] = []
        if settings.rule != "paper" and device.type == "cuda":
            inputs = self.preprocessing
            self.graphs = use_graphs(self.defense, CudaGraphs(device), inputs.channels, inputs.size)

    def pixels(self, image: bytes | Image.Image) -> Tensor:
        """An image as the classifier's (C, H, W) uint8 input."""
        decoded = decode(image, self._viewer)
        if self.takes_inputs and decoded.size[::-1] == self.preprocessing.size:
            return to_tensor(decoded.convert("L") if self.preprocessing.channels == 1 else decoded)
        return to_tensor(self.preprocessing(decoded))

    def _warm_up(self) -> None:
        shape = (1, self.preprocessing.channels, *self.preprocessing.size)
        try:
            self.defense(torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0)))
        except Exception as error:  # the suspect classifier may raise anything
            hint = "" if self.device.type == "cpu" else "; if it was made for a CPU, try --device cpu"
            raise LiteBDError(f"the model does not run on {self.device}: {error}{hint}") from error
