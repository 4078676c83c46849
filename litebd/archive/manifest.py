"""What an archive says about itself, in its `model-config.yaml`."""

import hashlib
import json
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import yaml

from litebd.archive.migrations import FORMAT, migrate
from litebd.archive.settings import Settings
from litebd.defense.calibration import Calibration
from litebd.defense.calibration.calibration import USUAL_FALSE_ALARMS
from litebd.defense.policy import Policy
from litebd.errors import LiteBDError
from litebd.files import sha256
from litebd.suspect.spec import ClassifierSpec
from litebd.validation import Validated

CONFIG_FILE = "model-config.yaml"
LABELS_FILE = "labels.json"
OPTIONAL_NETWORKS = {"detector": "detector.safetensors", "repairer": "repairer.safetensors"}  # by their settings
CALIBRATION_FILE = "calibration.safetensors"  # only where there is a witness
NAMES_FILE = "names.safetensors"  # only where there is a witness from the labels' names
CLASSIFIER_FOLDER = "classifier"
_CALIBRATED_SETTINGS = {"rule", "scale", "bands", "enhance", "outputs", "false_alarms"}
_STORED_ONCE: dict[str, Any] = {"calibration": {"policy", "policy_if_large"}}
_VIEWER_SETTINGS = {"decoding", "background", "bit_depth"}


class Manifest(Validated):
    format: int = FORMAT  # the one that it was written in
    name: str
    version: str = "1.0"  # as TorchServe knows it; formats 1 and 2 had no other
    litebd_version: str
    rule_version: int | None = None  # where the policy is one that formats 1 to 3 stored by number
    settings: Settings
    classifier: ClassifierSpec
    classes: int | None = None
    origin: str | None = None  # NAME@COMMIT, for a model from the hub
    upscaler_file: str
    checksums: dict[str, str]
    packages: dict[str, str]  # the versions that it was built with
    name_witness: str | None = None  # its encoder's origin
    calibration: Calibration | None = None
    calibrated_for: str | None = None
    policy: Policy
    calibrated_on: str = ""  # each calibration image's `image_digest`, with spaces between

    @classmethod
    def from_yaml(cls, text: bytes) -> Self:
        try:
            stored = yaml.safe_load(text)["litebd"]
            if (version := stored["format"]) > FORMAT:
                raise LiteBDError(
                    f"the archive has format {version} and this litebd reads up to {FORMAT}; upgrade litebd"
                )
            migrate(stored)
            if stored.get("calibration"):
                stored["calibration"]["policy"] = stored["policy"]
        except LiteBDError:
            raise
        except yaml.YAMLError, KeyError, TypeError, ValueError:
            raise LiteBDError(f"the archive's {CONFIG_FILE} is damaged, or litebd did not write it") from None
        return cls.parse(stored)

    def to_yaml(self) -> str:
        # Workers and batching are left out: here they would override the operator's config.properties.
        return yaml.safe_dump({"litebd": self.model_dump(mode="json", exclude=_STORED_ONCE)}, sort_keys=False)

    def public(self) -> dict[str, Any]:
        hidden: dict[str, Any] = _STORED_ONCE | {"settings": {"seed"}, "calibrated_on": True}
        return self.model_dump(mode="json", exclude=hidden) | {"policy": self.policy.name}

    def fingerprint(self) -> str:
        """A digest of all that a calibration depends on."""
        settings = _CALIBRATED_SETTINGS | (_VIEWER_SETTINGS if self.settings.decoding == "viewer" else set())
        settings |= {"witness"} if self.settings.witness != "none" else set()
        return _digest(
            self.rule_version,
            self.settings.model_dump(mode="json", include=settings),
            self.classifier.described(),
            self.classifier_digest(),
            *(self.checksums.get(name) for name in self.defense_files().values()),
        )

    @property
    def expected_share(self) -> float:
        """Of clean answers that change."""
        share = self.calibration.false_alarms if self.calibration else self.settings.false_alarms
        return USUAL_FALSE_ALARMS if share == "auto" else share

    def with_calibration(self, calibration: Calibration, images: str) -> Self:
        """A new one, which brings its policy. `images` is for `calibrated_on`."""
        fields = {"calibration": calibration, "policy": calibration.policy, "rule_version": None}
        manifest = self.model_copy(update=fields)
        return manifest.model_copy(update={"calibrated_for": manifest.fingerprint(), "calibrated_on": images})

    def with_witness(self, checksum: str, file: str = CALIBRATION_FILE) -> Self:
        packages = self.packages | {"timm": metadata.version("timm")}
        return self.model_copy(update={"checksums": self.checksums | {file: checksum}, "packages": packages})

    def defense_files(self) -> dict[str, str]:
        """The defense's own networks in the archive, by the setting that names each."""
        chosen = {key: name for key, name in OPTIONAL_NETWORKS.items() if getattr(self.settings, key) != "none"}
        return {"upscaler": self.upscaler_file} | chosen

    def classifier_digest(self) -> str:
        return _digest({name: value for name, value in self.checksums.items() if name.startswith(CLASSIFIER_FOLDER)})

    def verify(self, folder: Path) -> None:
        present = {*self.defense_files().values(), LABELS_FILE, *stored_files(folder, CLASSIFIER_FOLDER)}
        present |= {CALIBRATION_FILE} if self.calibration and self.calibration.about_witness else set()
        present |= {NAMES_FILE} if self.name_witness else set()
        for name in sorted(present | set(self.checksums)):
            if not (folder / name).is_file() or sha256(folder / name) != self.checksums.get(name):
                raise LiteBDError(f"the archive is damaged: {name} is missing or changed; build it again")
        if self.calibration and self.calibrated_for != self.fingerprint():
            raise LiteBDError(
                "the calibration is stale: it was made for another classifier or other settings; "
                "run `litebd archive` again with --calibrate"
            )


def stored_files(folder: Path, under: str = "") -> list[str]:
    files = (folder / under).rglob("*")
    return sorted(path.relative_to(folder).as_posix() for path in files if path.is_file() and path.suffix != ".pyc")


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
