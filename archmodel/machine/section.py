"""What every section of a config has in common."""

from collections.abc import Iterator
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator
from pydantic.fields import FieldInfo

from archmodel.units import parse_size

# The end of every range that states none. Products of two such numbers fit the engine's integers.
LARGEST_NUMBER = 10**9
LARGEST_SIZE = 1 << 48

SizeOrZero = Annotated[int, BeforeValidator(parse_size), Field(ge=0, le=LARGEST_SIZE)]
Size = Annotated[int, BeforeValidator(parse_size), Field(gt=0, le=LARGEST_SIZE)]


class Section(BaseModel):
    """A field's docstring is its meaning in the manual; `keys.meanings` reads it."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*")
    @classmethod
    def _check_size_of_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        is_large = any(abs(number) > LARGEST_NUMBER for number in _numbers_in(value))
        if is_large and not stated_bounds(cls.model_fields[str(info.field_name)], "le", "lt"):
            raise ValueError(f"should be at most {LARGEST_NUMBER:,} in size")
        return value


def stated_bounds(field: FieldInfo, *kinds: str) -> list[float]:
    """The bounds of these kinds (`ge`, `gt`, `le`, `lt`) anywhere in a field's type."""
    parts = [part for each in (field, field.annotation) for part in _parts(each)]
    return [getattr(part, kind) for part in parts for kind in kinds if hasattr(part, kind)]


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for part in annotation.metadata if isinstance(annotation, FieldInfo) else get_args(annotation):
        yield from _parts(part)


def _numbers_in(value: Any) -> Iterator[float]:
    if isinstance(value, int | float):
        yield value
    for each in value if isinstance(value, tuple) else ():
        yield from _numbers_in(each)


def is_power_of_two(count: int) -> bool:
    return count > 0 and count & (count - 1) == 0
