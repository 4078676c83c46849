"""A base for stored and user-given values: frozen, typed, and with errors in plain words."""

import difflib
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from litebd.errors import LiteBDError

MIN_INPUT_SIDE = 28  # of what a classifier takes; here because settings are read without importing torch


class Validated(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise LiteBDError("; ".join(cls._explain(problem) for problem in error.errors())) from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        key = ".".join(part for part in problem["loc"] if isinstance(part, str))
        if problem["type"] != "extra_forbidden":
            message = problem["msg"].removeprefix("Value error, ")
            return f"{key}: {message}" if key else str(message)
        owner: Any = cls
        for part in problem["loc"][:-1]:
            owner = owner.model_fields[part].annotation
        nearest = difflib.get_close_matches(problem["loc"][-1], getattr(owner, "model_fields", []), n=1, cutoff=0)
        return f"unknown setting {key!r}" + (f"; did you mean {nearest[0]!r}?" if nearest else "")
