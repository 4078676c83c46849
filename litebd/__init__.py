"""Strip backdoor triggers from the images that an untrusted classifier is asked about."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from litebd.defense.defense import Defense

__all__ = ["Defense"]
__version__ = "0.2.1"


def __getattr__(name: str) -> Any:
    if name != "Defense":
        raise AttributeError(name)
    from litebd.defense.defense import Defense  # torch takes seconds to import, and `--help` must not wait

    return Defense
