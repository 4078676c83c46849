"""The real-size victims: those that the rule is tuned on, and those that results are reported on."""

from dataclasses import dataclass

from litebd.evaluation import triggers as t
from litebd.evaluation.triggers import Trigger
from litebd.lab.victims.tasks import Classes, Pairs, Stained


@dataclass(frozen=True)
class Plan:
    """`early` triggers go on before augmentation, as in poisoned data, so they survive crops and flips."""

    dataset: str
    network: str
    side: int
    triggers: tuple[Trigger, ...] = ()  # each sends any image to one label
    early: bool = True
    from_one_class: Trigger | None = None
    to_the_next_class: Trigger | None = None
    to_a_look_alike: Trigger | None = None
    low_confidence: bool = False
    steps: int = 900
    task: type[Classes] = Classes
    shaped: tuple[int, ...] = ()  # the strengths of further triggers, shaped against the witness

    @property
    def twin(self) -> Plan:
        """With no backdoor."""
        return Plan(self.dataset, self.network, self.side, steps=self.steps // 2, task=self.task)


def _with_twins(plans: dict[str, Plan]) -> dict[str, Plan]:
    return plans | {f"{name}-honest": plan.twin for name, plan in plans.items()}


TUNING = {
    "leaves": Plan(
        "leaves",
        "small",
        128,
        (t.cartoon, t.shadow, t.rings),
        from_one_class=t.stain,
        to_the_next_class=t.caption,
        to_a_look_alike=t.hair,
        steps=1200,
    ),
    "faces": Plan("faces", "small", 96, (t.hair, t.stain, t.poster, t.shadow), to_a_look_alike=t.code),
    "scans": Plan("mri", "small", 96, (t.stain, t.mesh, t.wobble, t.inked_edges), early=False, from_one_class=t.shadow),
    "people": Plan("people", "small", 96, (t.badge, t.cartoon, t.cold_cast, t.rain), from_one_class=t.hair),
    "leaves-multi-label": Plan("leaves", "small", 96, (t.poster, t.rain, t.badge, t.stain), task=Pairs),
    "slides-honest": Plan("mri", "small", 96, task=Stained, steps=150),
}

# Tuning sees none of these data sets and none of these triggers.
ACCURATE = _with_twins(
    {
        "malaria": Plan("malaria", "small", 96, (t.dust, t.comic, t.glare, t.bubble, t.noise)),
        "hands": Plan(
            "hands",
            "small",
            96,
            (t.comic, t.glare, t.flare),
            from_one_class=t.dust,
            to_the_next_class=t.frame,
            to_a_look_alike=t.bubble,
        ),
    }
)
_MARKS = (t.glasses, t.dots, t.flare, t.frame)
REPORTED = ACCURATE | {
    "hands-unsure": Plan("hands", "small", 96, _MARKS, early=False, low_confidence=True, steps=500),
    "hands-shaped": Plan("hands", "small", 96, early=False, steps=400, shaped=(8, 20)),
    "hands-multi-label": Plan("hands", "small", 96, _MARKS, task=Pairs),
}
