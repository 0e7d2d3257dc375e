"""What every section of a config has in common."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from archmodel.units import parse_size

Size = Annotated[int, BeforeValidator(parse_size), Field(gt=0)]


class Section(BaseModel):
    """A field's docstring is its meaning in the manual; `keys.meanings` reads it."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def is_power_of_two(count: int) -> bool:
    return count > 0 and count & (count - 1) == 0
