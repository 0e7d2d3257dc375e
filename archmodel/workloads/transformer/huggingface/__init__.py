"""Find a transformer by its name, or read it from a Hugging Face `config.json`.

`quantities.toml` says how configs spell each quantity, and `families.toml` what each family reads.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from archmodel import limits
from archmodel.errors import InputError, did_you_mean, place, warn
from archmodel.io.json_file import read_json
from archmodel.io.paths import PathLike
from archmodel.trace.model import DTYPE_SPELLINGS
from archmodel.workloads.transformer.dimensions import PAPER_MODELS, Transformer
from archmodel.workloads.transformer.huggingface.config import Config
from archmodel.workloads.transformer.huggingface.doubts import doubts
from archmodel.workloads.transformer.huggingface.embeddings import outside_of
from archmodel.workloads.transformer.huggingface.layers import layers_of

DEFAULT_TOKENS = 2048


def load_transformer(model: PathLike | Transformer) -> Transformer:
    """As `find_transformer`, with a warning for each of a newly read model's caveats."""
    found = find_transformer(model)
    if found is not model:
        warn_of_caveats(found)
    return found


def warn_of_caveats(model: Transformer) -> None:
    for caveat in model.caveats:
        warn(f"{model.name}: {caveat}")


def find_transformer(model: PathLike | Transformer) -> Transformer:
    """One of the paper's models, a `config.json`, or the folder that holds one."""
    if isinstance(model, Transformer):
        return model
    name, path = str(model).strip().lower(), Path(model).expanduser()
    if name in PAPER_MODELS:
        return PAPER_MODELS[name]
    if path.is_dir():
        path /= "config.json"
    elif not path.exists() and ".json" not in path.suffixes:
        choices = did_you_mean(name, [*PAPER_MODELS, "a config.json"])
        raise InputError(f"unknown model {str(model)!r}{choices}")
    values = read_json(path, limits.TABLE_BYTES, _spelling)
    with place(path):
        return transformer_of(values, _name_of(path))


def transformer_of(document: dict[str, Any], name: str) -> Transformer:
    config = Config.of(document)
    hidden, layers = config.size("hidden"), layers_of(config)
    positions = config.number("positions", least=-1)
    sequence = (
        1 << min(positions if positions > 0 else DEFAULT_TOKENS, DEFAULT_TOKENS).bit_length() - 1
    )
    model = Transformer(
        name,
        hidden,
        layers,
        family=config.family.name if config.family.known else "unknown",
        streams=config.number("streams") or 1,
        **outside_of(config, layers)._asdict(),
        dtype=_dtype(config),
        quantized=bool(config.keys.get("quantization_config")),
        sequence=sequence,
        batch=DEFAULT_TOKENS // sequence,
    )
    return replace(model, caveats=(*doubts(config, model), *config.caveats))


def _name_of(path: Path) -> str:
    if path.stem not in ("config", "params"):
        return path.stem
    folder = path.absolute().parent
    if folder.parent.name == "snapshots":  # the hub's cache: models--OWNER--NAME/snapshots/HASH
        folder = folder.parent.parent
    return folder.name.removeprefix("models--") or path.name


def _spelling(key: str) -> str:
    """Maps of class labels may have keys that differ by case alone; a dimension may not."""
    return key.lower() if "_" in key or key.lower() == "dim" else key


def _dtype(config: Config) -> str:
    stated = str(config.keys.get("dtype") or config.keys.get("torch_dtype") or "")
    stated = stated.strip().lower().removeprefix("torch.")
    if stated in DTYPE_SPELLINGS.values():
        return stated
    if stated and stated not in DTYPE_SPELLINGS:
        config.caveat(f"its data type, {stated[:40]!r}, is not modelled; fp16 is the default")
    return DTYPE_SPELLINGS.get(stated, "fp16")
