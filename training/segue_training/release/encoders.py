"""The text encoder as a bundle carries it: an ONNX graph and a tokenizer, each exported once."""

import gc
import hashlib
import tempfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx.helper import set_model_props
from tokenizers import Tokenizer
from torch import Tensor, nn

from segue.bundle.opening import Bundle
from segue.bundle.publishing import Draft
from segue.embedding.text import GRAPH, PREFIX, TOKENIZER, OnnxEncoder
from segue.errors import BundleError, InputError
from segue.runtimes.modules import TorchGraph
from segue_training.config.cache import cache_folder
from segue_training.loop.run import Reporter, release_memory
from segue_training.text.encoder import TextEncoder
from segue_training.trainers.export import to_onnx

FILES = GRAPH, TOKENIZER
FAILURE = "failure.txt"
EXPORTERS = "sentence-transformers", "torch", "transformers"
"""With another release of one of these, an encoder is exported anew."""
MOST_PARAMETERS = 500_000_000
"""An ONNX file holds 2 GB."""
TRIAL_TEXTS = (
    "Tent",
    " title: Crème BRÛLÉE, 2 × 200 g; brand: 山の家 ",
    "red tent, blue lamp " * 120,
)
"""Their lengths differ from the traced text's, and the last is past most encoders' limit."""
LEAST_COSINE = 0.999


def carry_encoder(
    encoder: TextEncoder, draft: Draft, bundle: Bundle, reporter: Reporter
) -> dict[str, str]:
    """The manifest's `encoder_files`: the live version's, or else copies of the cache's."""
    with suppress(BundleError):
        live = bundle.peek()
        same = (live.manifest.encoder, live.manifest.encoder_revision)
        if same == (encoder.name, encoder.revision) and live.manifest.encoder_files:
            return {name: live.encoder_file(name).name for name in FILES}
    try:
        folder = _cached_export(encoder)
    except (InputError, MemoryError, OSError) as error:
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        reporter.warn(
            f"The bundle won't carry the encoder {encoder.name}, which can't be exported: {cause}. "
            "The text of an item that is put into the service counts from the next refresh."
        )
        return {}
    finally:
        encoder.unload()
        gc.collect()
        release_memory()
    return {name: draft.add_encoder_file(folder / name) for name in FILES}


def _cached_export(encoder: TextEncoder) -> Path:
    """A folder with the files, which appears whole or not at all.

    A failure is cached too, as finding it again would mean loading the model.
    """
    identity = repr((encoder.name, encoder.revision, *map(version, EXPORTERS)))
    folder = cache_folder() / "encoders" / hashlib.sha256(identity.encode()).hexdigest()[:32]
    if not folder.is_dir():
        model = encoder.model.cpu()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (written := Path(scratch) / folder.name).mkdir()
            try:
                _export(model, encoder.prefix, written)
            except (OSError, MemoryError):
                raise
            except Exception as error:  # torch, transformers and ONNX Runtime share no error type.
                (written / GRAPH).unlink(missing_ok=True)
                (written / FAILURE).write_text(str(error) or repr(error), "utf-8")
            with suppress(OSError):  # Another training may have been quicker.
                written.rename(folder)
    if (folder / FAILURE).exists():
        raise InputError((folder / FAILURE).read_text("utf-8"))
    if not all((folder / name).exists() for name in FILES):
        raise InputError(f"{folder} lacks a file. Delete that folder")
    return folder


def _export(model: Any, prefix: str, folder: Path) -> None:
    """Write the files, and check that they give the model's own vectors."""
    if not getattr(getattr(model, "tokenizer", None), "is_fast", False):
        raise ValueError("it is not a Transformer with a fast tokenizer")
    if sum(parameter.numel() for parameter in model.parameters()) > MOST_PARAMETERS:
        raise ValueError("it is larger than the 2 GB that an ONNX file holds")
    tokenizer = Tokenizer.from_str(model.tokenizer.backend_tokenizer.to_str())
    tokenizer.no_padding()
    tokenizer.enable_truncation(model.max_seq_length, direction=model.tokenizer.truncation_side)
    (folder / TOKENIZER).write_text(tokenizer.to_str(), "utf-8")

    features = dict(model.preprocess(["a red tent for two"], prompt=prefix))
    example = {"tokens": features["input_ids"].numpy()}
    module = _SentenceGraph(model.float(), features)
    graph = TorchGraph(module, example, {"tokens": (None, "length")}, {"vector": ()})
    exported = onnx.load_from_string(to_onnx(graph))
    set_model_props(exported, {PREFIX: prefix})
    onnx.save(exported, folder / GRAPH)
    del exported

    expected = model.encode(list(TRIAL_TEXTS), prompt=prefix, normalize_embeddings=True)
    found = np.array(list(map(OnnxEncoder(folder / GRAPH, folder / TOKENIZER), TRIAL_TEXTS)))
    if not (found * expected).sum(axis=1).min() >= LEAST_COSINE:
        raise ValueError("its graph gives other vectors than it does")


class _SentenceGraph(nn.Module):
    """From one text's tokens [1, length] to its vector [1, width]."""

    def __init__(self, model: nn.Module, features: dict[str, Any]) -> None:
        """`features` are those of any text. All but the tokens are the same for every text."""
        super().__init__()
        self.model, self._features = model, features

    def forward(self, tokens: Tensor) -> tuple[Tensor]:
        features = self._features | {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        if "token_type_ids" in features:
            features["token_type_ids"] = torch.zeros_like(tokens)
        return (self.model(features)["sentence_embedding"],)
