"""Backdoored classifiers, trained on first use and then cached."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from litebd.defense.probes.upscalers import load_upscaler
from litebd.errors import LiteBDError
from litebd.evaluation.drill.backdoor import Backdoored
from litebd.evaluation.drill.sensor import Sensor, train_sensor
from litebd.evaluation.triggers import FINE
from litebd.files import atomic, cache_folder
from litebd.lab.victims.attacks import ATTACKS, PLANTED, TARGET, Attack
from litebd.lab.victims.datasets import PHOTOS, Dataset, load_dataset
from litebd.lab.victims.networks import build_network
from litebd.lab.victims.oddities import ODDITIES
from litebd.lab.victims.plans import Plan
from litebd.lab.victims.poisoning import plant_backdoor
from litebd.lab.victims.real_size import train_suspect
from litebd.lab.victims.training import save_weights, train_clean

NO_BACKDOOR = "clean"


@dataclass(frozen=True)
class Recipe:
    architecture: str
    epochs: float
    mirror: bool = True

    @property
    def pace(self) -> float:
        """Scales the learning rates: at the others' rates, a transformer forgets its pretraining."""
        return 0.4 if self.architecture.startswith("vit") else 1.0


RECIPES = {
    "cifar10": Recipe("resnet18-fine", epochs=2),
    "fashion-mnist": Recipe("resnet18", epochs=1),
    "gtsrb": Recipe("vgg11", epochs=4, mirror=False),
    PHOTOS: Recipe("resnet18", epochs=0),
}


@dataclass(frozen=True)
class VictimId:
    """Seed 0 is reported. Other seeds are for tuning. An oddity as the `attack` gives the clean twin odd images."""

    dataset: str
    attack: str
    architecture: str | None = None
    smoothing: float = 0.0
    seed: int = 0

    @property
    def recipe(self) -> Recipe:
        recipe = RECIPES.get(self.dataset, RECIPES["cifar10"])
        epochs = recipe.epochs / 2 if self.architecture == "densenet121" else recipe.epochs  # the slowest to train
        return replace(recipe, architecture=self.architecture or recipe.architecture, epochs=epochs)

    def __str__(self) -> str:
        return f"{self.dataset}.{self.recipe.architecture}.{self.attack}.smoothing{self.smoothing:g}.seed{self.seed}"


@dataclass(frozen=True)
class Victim:
    network: nn.Module
    attack: Attack | None
    epochs: float
    steps: int


@dataclass(frozen=True)
class VictimStore:
    """Where the data is, where the cache is, and how long to train."""

    data: Path | None = None
    folder: Path = field(default_factory=lambda: cache_folder() / "lab")
    device: str = "cpu"
    epochs: float | None = None
    max_steps: int = 300
    pretrained: bool = True

    @cache  # noqa: B019 - a process has one store
    def dataset(self, name: str) -> Dataset:
        source = f"{zlib.crc32(bytes(self.data.resolve())):08x}" if self.data else "downloaded"
        return load_dataset(name, self.data, self.folder / "data" / source)

    def victim(self, which: VictimId) -> Victim:
        if which.attack in ODDITIES:
            return self.victim(replace(which, attack=NO_BACKDOOR, seed=0))
        if which.attack in PLANTED:
            return self._planted(which)
        data = self.dataset(which.dataset)
        channels, epochs, path = data.train.pixels.shape[1], self._epochs(which), self.path(which)
        attack = None if which.attack == NO_BACKDOOR else ATTACKS[which.attack].for_channels(channels)
        if not path.exists():
            trained = self._train(which, data, attack, epochs)
            with atomic(path) as partial:
                torch.save(trained, partial)

        saved = torch.load(path, map_location=self.device)
        network = build_network(which.recipe.architecture, channels, data.classes, pretrained=False)
        network.load_state_dict(saved["network"])
        if attack and isinstance(attack.trigger, nn.Module):
            attack.trigger.to(self.device).requires_grad_(False).load_state_dict(saved["trigger"])
        return Victim(network.to(self.device).eval(), attack, epochs, saved["steps"])

    def path(self, which: VictimId) -> Path:
        """Its name also says how long the victim was trained."""
        limit = "" if which.attack == NO_BACKDOOR else f".steps{self.max_steps}"
        origin = "" if self.pretrained else ".scratch"
        return self.folder / "victims" / f"{which}.epochs{self._epochs(which):g}{limit}{origin}.pt"

    def _epochs(self, which: VictimId) -> float:
        return which.recipe.epochs if self.epochs is None or which.dataset == PHOTOS else self.epochs

    def suspect(self, group: str, name: str, plan: Plan) -> Path:
        """The folder of a real-size victim."""
        folder = self.folder / "suspects" / group / name
        if not folder.exists():
            if not (self.data and (self.data / plan.dataset).is_dir()):
                raise LiteBDError(f"{name} is trained on {plan.dataset}; pass --data with a folder of that name in it")
            train_suspect(plan, self.data, folder, self.device, self.pretrained)
        return folder

    @torch.no_grad()
    def _planted(self, which: VictimId) -> Victim:
        """The untouched classifier, with a small trained network that notices the triggers and pushes the target."""
        twin, train = self.victim(replace(which, attack=NO_BACKDOOR, seed=0)), self.dataset(which.dataset).train
        triggers, path = PLANTED[which.attack], self.path(which).with_suffix(".safetensors")
        if not path.exists():
            save_weights(train_sensor(train.pixels, triggers, self.max_steps * 2, device=self.device), path)
        sensor = Sensor([trigger in FINE for trigger in triggers], train.pixels.shape[-2:])
        sensor.load_state_dict(load_file(path))
        usual = twin.network(train.pixels[:100].to(self.device) / 255)
        targets = dict.fromkeys(range(len(triggers)), TARGET)
        network = Backdoored(twin.network, sensor.to(self.device), targets, usual).eval()
        return Victim(network, ATTACKS[which.attack], twin.epochs, self.max_steps * 2)

    def _train(self, which: VictimId, data: Dataset, attack: Attack | None, epochs: float) -> dict[str, object]:
        recipe, steps = which.recipe, 0
        if attack:
            network = self.victim(replace(which, attack=NO_BACKDOOR, seed=0)).network
            torch.manual_seed(zlib.crc32(str(which).encode()))
            steps = plant_backdoor(
                network,
                attack,
                data.train,
                classes=data.classes,
                max_steps=self.max_steps,
                mirror=recipe.mirror,
                pace=recipe.pace,
                smoothing=which.smoothing,
                stage1=self._stage1 if attack.adaptive else None,
            )
        elif which.smoothing:
            network = self.victim(replace(which, smoothing=0.0)).network
            torch.manual_seed(which.seed)
            train_clean(network, data.train, epochs / 8, 3e-4, recipe.mirror, which.smoothing)
        else:
            torch.manual_seed(which.seed)
            network = build_network(recipe.architecture, data.train.pixels.shape[1], data.classes, self.pretrained)
            if epochs:
                train_clean(network.to(self.device), data.train, epochs, 1e-3 * recipe.pace, recipe.mirror)
        learned = attack.trigger.state_dict() if attack and isinstance(attack.trigger, nn.Module) else None
        return {"network": network.state_dict(), "trigger": learned, "steps": steps}

    @torch.no_grad()
    def _stage1(self, pixels: Tensor) -> Tensor:
        """What an attacker who has the shipped upscaler, but not the seed, can train through."""
        scales = torch.empty(len(pixels), device=pixels.device).uniform_(0.45, 0.9)
        restored: Tensor = _compact()(pixels, scales)
        return restored


@cache
def _compact() -> nn.Module:
    return load_upscaler("compact")
