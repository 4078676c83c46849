"""Every setting that an archive stores."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from litebd.defense.options import Options


class Settings(Options):
    action: Literal["purify", "reject", "monitor"] = "purify"
    response: Literal["brief", "detailed", "stock"] = "brief"
    audit_dir: str | None = None
    audit_megabytes: float = Field(100, gt=0)

    @field_validator("audit_dir")
    @classmethod
    def _absolute(cls, folder: str | None) -> str | None:
        """Fixed when the archive is built: a worker's own folder is temporary."""
        return folder and str(Path(folder).expanduser().absolute())

    def options(self) -> dict[str, Any]:
        return self.model_dump(include=set(Options.model_fields))
