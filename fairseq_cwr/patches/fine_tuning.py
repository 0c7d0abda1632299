"""Loading a checkpoint's weights into a model with other dictionaries."""

import json
import logging
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from fairseq_cwr.corpus.databin import DataBin
from fairseq_cwr.corpus.labelled.data import LabelledData
from fairseq_cwr.errors import InputError
from fairseq_cwr.patches.identity import (
    DataIdentity,
    Dictionaries,
    compute_translation_fingerprint,
    get_data_directories,
    get_data_record,
    is_consistent_with_record,
)

logger = logging.getLogger(__name__)

#: For each role, the names of the weights whose rows are that dictionary's symbols.
_SYMBOL_WEIGHTS = {
    "source": re.compile(r"(encoder\.)?embed_tokens\..*|network\..*word_embeddings?\.weight"),
    "target": re.compile(
        r"decoder\.(embed_tokens|output_projection|embed_out|fc_out|fc3)(\..*)?|output\..*"
        r"|network\.(classifier|classifier\.out_proj|score|logits_proj)\.(weight|bias)"
    ),
}


def remap_symbol_weights(state: dict[str, Any], identity: DataIdentity, model: nn.Module) -> None:
    """Reorder the embedding and output rows in `state` to match the dictionaries of `identity`.

    A symbol that the checkpoint lacks keeps its initial row in `model`.
    """
    record = get_data_record(state)
    if record.get("fingerprint") == identity.fingerprint:
        return
    previous = _find_dictionaries(state, is_translation=bool(identity.languages))
    if previous is None:
        if not is_consistent_with_record(record, identity.dictionaries, identity.fingerprint):
            raise InputError(
                f"The dictionaries in {identity.directories[0]} differ from the checkpoint's, "
                f"which are no longer in {get_data_directories(state)[0]}. Restore them there, so "
                "that embeddings can be mapped by piece."
            )
        logger.warning("The checkpoint's dictionaries are unknown; their sizes match the data's")
        return
    initial_weights = model.state_dict()
    for role, symbols in identity.dictionaries.items():
        if list(symbols) == list(previous[role]):
            continue
        names = list(filter(_SYMBOL_WEIGHTS[role].fullmatch, initial_weights))
        if not names or not all(
            name in state["model"]
            and state["model"][name].shape
            == (len(previous[role]), *initial_weights[name].shape[1:])
            for name in names
        ):
            raise InputError(
                f"The {role} dictionary differs from the checkpoint's, and its rows cannot be "
                "mapped by piece. Use the checkpoint's architecture, without adaptive inputs or "
                "an adaptive softmax, or use its dictionaries."
            )
        previous_ids = {symbol: index for index, symbol in enumerate(previous[role])}
        rows = torch.tensor([previous_ids.get(symbol, -1) for symbol in symbols])
        is_known = rows >= 0
        for name in names:
            weight = initial_weights[name].detach().to("cpu", copy=True)
            weight[is_known] = state["model"][name][rows[is_known]].to(weight.dtype)
            state["model"][name] = weight
        logger.info(
            "%s dictionary: mapped %d of %d symbols from the checkpoint, initialised the rest",
            *(role, is_known.sum(), len(symbols)),
        )


def _find_dictionaries(state: Mapping[str, Any], is_translation: bool) -> Dictionaries | None:
    """Return the checkpoint's dictionaries from its record, or else from its training data."""
    record, (directory, _) = get_data_record(state), get_data_directories(state)
    if "dictionaries" in record:
        return dict(json.loads(record["dictionaries"]))
    try:
        if is_translation:
            data = DataBin(str(directory), *record.get("languages", ()))
            dictionaries = {"source": data.pieces[data.source], "target": data.pieces[data.target]}
            fingerprint = compute_translation_fingerprint(dictionaries)
        else:
            labelled = LabelledData(directory)
            dictionaries = {"source": labelled.tokenizer.pieces, "target": labelled.classes}
            fingerprint = labelled.compute_fingerprint()
    except InputError:
        return None
    return dictionaries if is_consistent_with_record(record, dictionaries, fingerprint) else None
