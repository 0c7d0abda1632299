"""Beam search with a CTranslate2 export. Imports neither torch nor fairseq."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, override

from fairseq_cwr.corpus.binary import PAD, SPECIALS
from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.decoding.backend import Backend, Hypothesis, OutputLimit
from fairseq_cwr.decoding.direction import FORWARD_ONLY_EXPORT, check_reversible
from fairseq_cwr.decoding.model_paths import CTRANSLATE2_METADATA_NAME
from fairseq_cwr.errors import InputError
from fairseq_cwr.tokens.ragged import Ragged
from fairseq_cwr.versioned_json import read_versioned_json, write_versioned_json

FORMAT_VERSION = 1
_MAX_BATCH_TOKENS = {"cpu": 2048, "cuda": 8192}
_DAMAGED_EXPORT_FIX = "restore it or export the model again"


@dataclass(frozen=True)
class ExportMetadata:
    """What CTranslate2's own files do not record. The field names are stored."""

    source: str
    target: str
    is_bidirectional: bool
    output_limits: Sequence[OutputLimit]

    @classmethod
    def read(cls, directory: Path) -> ExportMetadata:
        """Read the metadata of the export in `directory`."""

        def build_metadata(_format_version: int, fields: Mapping[str, Any]) -> ExportMetadata:
            limits = sorted(OutputLimit(*map(int, limit)) for limit in fields["output_limits"])
            if not limits or min(map(min, limits)) < 1 or limits[-1].max_source_length < 2:
                raise ValueError(f"output_limits is {fields['output_limits']}")
            return cls(fields["source"], fields["target"], fields["is_bidirectional"], limits)

        path = directory / CTRANSLATE2_METADATA_NAME
        return read_versioned_json(path, FORMAT_VERSION, build_metadata, fix=_DAMAGED_EXPORT_FIX)

    def write(self, directory: Path) -> None:
        """Write the metadata to `directory`."""
        write_versioned_json(directory / CTRANSLATE2_METADATA_NAME, FORMAT_VERSION, asdict(self))


class CTranslate2Backend(Backend):
    """Runs the CTranslate2 export in `directory`. The other arguments are `Translator`'s."""

    def __init__(
        self, directory: Path, *, beam: int, length_penalty: float, cpu: bool, reverse: bool
    ) -> None:
        metadata = ExportMetadata.read(directory)
        if reverse:
            check_reversible(directory, None if metadata.is_bidirectional else FORWARD_ONLY_EXPORT)
        ctranslate2 = import_ctranslate2()
        device = "cuda" if not cpu and ctranslate2.get_cuda_device_count() else "cpu"
        self.data_bin = DataBin(directory, metadata.source, metadata.target)
        self.output_limits = metadata.output_limits
        self.max_batch_tokens = _MAX_BATCH_TOKENS[device]

        self._source_pieces = self.data_bin.pieces[metadata.source]
        target_pieces = self.data_bin.pieces[metadata.target]
        self._target_ids = {piece: index for index, piece in enumerate(target_pieces)}
        self._beam, self._length_penalty = min(beam, len(target_pieces) - 1), length_penalty
        try:
            self._translator = ctranslate2.Translator(str(directory), device)
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"CTranslate2 cannot load {directory} on the device {device} ({error}). If the "
                f"export is damaged, {_DAMAGED_EXPORT_FIX}."
            ) from error

    @override
    def search_batch(self, sources: Ragged, max_length: int, nbest: int) -> list[list[Hypothesis]]:
        results = self._translator.translate_batch(
            # The model appends </s>.
            [[self._source_pieces[token] for token in source[:-1]] for source in sources.tolist()],
            beam_size=self._beam,
            num_hypotheses=min(nbest, self._beam),
            length_penalty=self._length_penalty,
            max_decoding_length=max_length,
            suppress_sequences=[[SPECIALS[PAD]]],
            return_scores=True,
        )
        return [
            [
                Hypothesis([self._target_ids[p] for p in pieces], score, len(pieces) == max_length)
                for pieces, score in zip(result.hypotheses, result.scores, strict=True)
            ]
            for result in results
        ]


def import_ctranslate2() -> Any:
    """Return the module `ctranslate2`. Raise `InputError` if it is not installed."""
    try:
        return importlib.import_module("ctranslate2")
    except ModuleNotFoundError:
        raise InputError(
            "The ctranslate2 format needs the package ctranslate2: run `pip install ctranslate2`."
        ) from None
