"""Every setting that an archive stores."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from PIL import ImageColor
from pydantic import Field, field_validator, model_validator

from litebd.defense.options import Options


class Settings(Options):
    action: Literal["purify", "reject", "monitor"] = "purify"
    response: Literal["brief", "detailed", "stock"] = "brief"
    audit_dir: str | None = None
    audit_megabytes: float = Field(100, gt=0)
    sample_dir: str | None = None
    sample_megabytes: float = Field(400, gt=0)
    decoding: Literal["viewer", "raw"] = "viewer"
    background: str = "white"
    bit_depth: int | None = Field(None, ge=8, le=16)

    @field_validator("background")
    @classmethod
    def _opaque_colour(cls, colour: str) -> str:
        with suppress(ValueError):
            if len(levels := ImageColor.getrgb(colour)) == 3 and max(levels) < 256:
                return colour
        raise ValueError("give an opaque colour by name, such as black, or as #rrggbb")

    @field_validator("bit_depth", "audit_dir", "sample_dir", mode="before")
    @classmethod
    def _unset(cls, value: Any) -> Any:
        return None if value in ("", "none") else value

    @field_validator("audit_dir", "sample_dir")
    @classmethod
    def _absolute(cls, folder: str | None) -> str | None:
        """Fixed when the archive is built: a worker's own folder is temporary."""
        return folder and str(Path(folder).expanduser().absolute())

    @model_validator(mode="after")
    def _apart(self) -> Self:
        if self.audit_dir and self.sample_dir and Path(self.audit_dir).is_relative_to(self.sample_dir):
            raise ValueError("audit_dir must be outside sample_dir, because no calibration may read its images")
        return self

    def options(self) -> dict[str, Any]:
        return self.model_dump(include=set(Options.model_fields))
