"""Every setting that an archive stores."""

from typing import Any, Literal

from pydantic import Field

from litebd.defense.options import Options


class Settings(Options):
    action: Literal["purify", "reject", "monitor"] = "purify"
    response: Literal["brief", "detailed", "stock"] = "brief"
    audit_dir: str | None = None
    audit_megabytes: float = Field(100, gt=0)

    def options(self) -> dict[str, Any]:
        return self.model_dump(include=set(Options.model_fields))
