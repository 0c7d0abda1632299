"""Detect the languages and the splits of the demo's corpus from the file names."""

from pathlib import Path

from fairseq_cwr.errors import InputError

_SPLIT_PATTERNS = {"train": ("train*",), "valid": ("valid*", "val", "dev*"), "test": ("test*",)}


def find_languages(data: Path) -> tuple[str, str]:
    """Return the suffixes of the training files as source and target. English is the target."""
    pattern = "train*.*" if data.is_dir() else f"{data.name}.*"
    paths = (data if data.is_dir() else data.parent).glob(pattern)
    suffixes = {path.name.removesuffix(".gz").rpartition(".")[2] for path in paths}
    if len(suffixes) != 2:
        raise InputError(
            f"Expected files in two languages, such as {data}.de and {data}.en or "
            f"{data}/train.de and {data}/train.en, found {len(suffixes)}. If there are more, "
            "or both are in one file, pass --source-lang and --target-lang."
        )
    source, target = sorted(suffixes, key=lambda suffix: (suffix == "en", suffix))
    return source, target


def find_split_paths(data: Path, source: str) -> dict[str, Path]:
    """Return the prefix of each split in the directory `data`, or else `data` itself as train."""
    if not data.is_dir():
        return {"train": data}
    prefixes = {"train": data / "train"}
    for split, patterns in _SPLIT_PATTERNS.items():
        paths = [
            path
            for pattern in patterns
            for suffix in (source, f"{source}.gz")
            for path in sorted(data.glob(f"{pattern}.{suffix}"))
        ]
        if paths:
            stem = paths[0].name.removesuffix(".gz").removesuffix(f".{source}")
            prefixes[split] = data / stem
    return prefixes
