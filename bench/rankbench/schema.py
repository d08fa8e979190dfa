"""The base class of validated data that is read from a file or a worker."""

from pydantic import BaseModel, ConfigDict


class Schema(BaseModel):
    """An immutable model that rejects unknown fields and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
