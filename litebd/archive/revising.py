"""Take an archive that litebd built as the start of a new one."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from litebd.archive.manifest import CALIBRATION_FILE, CLASSIFIER_FOLDER, LABELS_FILE, Manifest
from litebd.archive.settings import Settings
from litebd.defense.calibration.calibration import USUAL_FALSE_ALARMS
from litebd.defense.witness.encoders import AUTO
from litebd.errors import LiteBDError
from litebd.suspect.sources import stage
from litebd.suspect.staged import Source, Staged


@dataclass(frozen=True)
class Revision:
    """With `upgrade`, one of format 1 or 2 moves to today's settings; otherwise only what is asked for changes.

    With `new_weights`, the classifier is another, and takes from this one only what it does not say of itself.
    """

    archive: Path
    earlier: Manifest
    upgrade: bool
    new_weights: bool = False

    def settings(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        settings = self.earlier.settings.model_dump()
        if self.upgrade or {"background", "bit_depth"} & set(changes):
            settings["decoding"] = "viewer"
        if self.upgrade and self.earlier.rule_version == 1:  # it had no detector to choose
            settings["detector"] = Settings.model_fields["detector"].default
        if self.upgrade:  # these were defaults, or had no setting
            settings["witness"], settings["repairer"] = "auto", "compact"
            settings["false_alarms"] = (
                "auto" if settings["false_alarms"] == USUAL_FALSE_ALARMS else settings["false_alarms"]
            )
        return settings | dict(changes)

    def kept_files(self, settings: Settings, changes: Mapping[str, Any]) -> dict[str, str]:
        """The defense's networks that stay as they are, by the setting that names each."""
        shipped = {key for key, value in settings if self.upgrade and value == "compact"}
        return {key: name for key, name in self.earlier.defense_files().items() if key not in {*changes, *shipped}}

    def keeps_encoders(self, changes: Mapping[str, Any]) -> bool:
        """Whether a new calibration can use the earlier witness's encoders, and so needs no download or folder."""
        about = self.earlier.calibration and self.earlier.calibration.about_witness
        if not about or "witness" in changes:
            return False
        return self.earlier.settings.witness != "auto" or about.encoders == AUTO

    def staged(self, source: Source, folder: Path) -> Staged:
        """`folder` holds the earlier archive's files, and its parent is scratch space."""
        classifier, labels = self.earlier.classifier, json.loads((folder / LABELS_FILE).read_bytes())
        preprocessing = classifier.preprocessing.model_dump()
        network, version = classifier.network, self.earlier.version
        if not self.new_weights:
            return Staged(network, preprocessing, labels, origin=self.earlier.origin, version=version)
        aside, path = (folder / CLASSIFIER_FOLDER).rename(folder.parent / "earlier"), Path(source.location).expanduser()
        (folder / CLASSIFIER_FOLDER).mkdir()
        if network.architecture and not source.architecture and path.is_file() and path.suffix != ".mar":
            architecture = str(aside / network.architecture) if network.format == "python" else network.architecture
            source = replace(source, architecture=architecture, size=source.size or classifier.preprocessing.size)
        new = stage(source, folder / CLASSIFIER_FOLDER)
        output = new.network.output or (network.output if new.network.format == network.format else None)
        return replace(
            new,
            network=new.network.model_copy(update={"output": output}),
            preprocessing=new.preprocessing if "mean" in new.preprocessing else preprocessing | new.preprocessing,
            labels=new.labels or labels,
            version=version,
        )

    def with_calibration(self, manifest: Manifest, force: bool) -> Manifest:
        """Carry the calibration over if it still holds. Only `force`, or new weights, let it go."""
        earlier = self.earlier
        fields = ("calibration", "calibrated_for", "calibrated_on", "policy", "rule_version")
        carried = manifest.model_copy(update={name: getattr(earlier, name) for name in fields})
        if earlier.calibration and earlier.calibrated_for == carried.fingerprint():
            witness = earlier.checksums.get(CALIBRATION_FILE)
            return carried.with_witness(witness) if witness else carried
        if earlier.calibration and not (force or self.new_weights):
            cause = "today's rule and decoding" if self.upgrade else "these changes"
            raise LiteBDError(
                f"the archive's calibration does not hold for {cause}; pass --calibrate DIR, or --force to drop it"
            )
        return manifest
