"""Loading and inspecting Hugging Face models. `transformers` is imported on first use."""

from importlib import import_module
from typing import Any

from fairseq_cwr.errors import InputError


def get_auto_class(class_name: str) -> Any:
    """Return one of transformers' Auto classes. Raise `InputError` if it is not installed."""
    try:
        return getattr(import_module("transformers"), class_name)
    except ModuleNotFoundError:
        raise InputError(
            "Pretrained encoders need an optional dependency: run `pip install transformers`."
        ) from None


def load_pretrained(class_name: str, model_name: str, **options: Any) -> Any:
    """Load `model_name`, a hub name or a directory, with the Auto class `class_name`."""
    auto_class = get_auto_class(class_name)
    try:
        return auto_class.from_pretrained(model_name, **options)
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot load the pretrained model {model_name}: {reason}.") from error


def get_word_embedding(model: Any) -> Any:
    """Return the input embedding of `model`, whose output must be (batch, length, width)."""
    if model.config.model_type == "xlnet":
        raise InputError(
            "XLNet's embeddings are (length, batch, width), but wd, RPN, SapN and FreeLB need the "
            "batch dimension first: use a method that replaces tokens."
        )
    return model.get_input_embeddings()
