"""Item text to frozen sentence vectors (ISDSRec, Eq. 3), each text encoded only once."""

import hashlib
import os
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import try_to_load_from_cache

from segue.arrays import Floats
from segue.bundle.copies import sha256
from segue.errors import InputError
from segue_training.config.cache import cache_folder
from segue_training.text import language

CHUNK = 256
"""Texts encoded between writes to the cache: the most that a killed run loses."""
WIDEST_IN_FLOAT32 = 1_024
"""A wider encoder is a language model, which would take tens of gigabytes in 32 bits."""

NOT_THE_SAME = "is no longer the model that was trained with. Train from the start."

# What model cards ask for before a text, for models whose own files don't say. For e5, "query" is
# the prefix of texts that are compared with each other.
_PREFIXES = {
    r"\be5-(small|base|large)\b(?!.*instruct)": "query: ",
    r"nomic-embed-text|modernbert-embed": "search_document: ",
}


class TextEncoder:
    """A sentence-transformers model behind a cache. It loads only if a text is not cached."""

    def __init__(
        self,
        name: str,
        device: str = "cpu",
        trust_remote_code: bool = False,
        revision: str | None = None,
    ) -> None:
        """`revision` is the one that a version was trained with. Otherwise the cache's is used."""
        self.name = name
        self._device = device
        self._trust_remote_code = trust_remote_code
        stem = cache_folder() / "text-vectors" / _identity(name)
        self._path, self._first_revision = (
            stem.with_suffix(".sqlite"),
            stem.with_suffix(".revision"),
        )
        self._revision = revision
        if Path(name).is_dir():
            self._revision = _digest(Path(name))
            if revision not in (None, self._revision):
                raise InputError(f"{name} {NOT_THE_SAME}")
        with suppress(OSError):
            first = self._first_revision.read_text("utf-8")
            self._revision = self._revision or first
            if self._revision != first:
                self._path = Path(f"{stem}-{self._revision}.sqlite")

    @property
    def revision(self) -> str | None:
        """A hub model's commit, or a hash of a folder's files."""
        self._revision = self._revision or _downloaded_commit(self.name)
        return self._revision

    def uncached(self, texts: Sequence[str]) -> list[str]:
        """The distinct texts that still need encoding."""
        with self._cache() as cache:
            return [text for text in dict.fromkeys(texts) if text and not _find(cache, text)]

    def can_read(self, texts: Sequence[str]) -> bool:
        """Whether the model knows the language of these texts. For English it needn't load."""
        if self.name == language.ENGLISH:
            return language.suitable_encoder(texts) == self.name
        if not (sample := language.foreign_sample(texts)):
            return True
        tokenizer = getattr(self.model, "tokenizer", None)
        return not getattr(tokenizer, "is_fast", False) or language.can_read(tokenizer, sample)

    def encode(self, texts: Sequence[str]) -> Iterator[int]:
        """Put texts into the cache a chunk at a time, and yield each chunk's size."""
        with self._cache() as cache:
            for start in range(0, len(texts), CHUNK):
                chunk = list(texts[start : start + CHUNK])
                vectors = self.model.encode(
                    chunk, prompt=self.prefix, normalize_embeddings=True, show_progress_bar=False
                ).astype("<f4")
                rows = zip(map(_key, chunk), map(np.ndarray.tobytes, vectors), strict=True)
                if self.revision and not self._first_revision.exists():
                    self._first_revision.write_text(self.revision, "utf-8")
                with cache:
                    cache.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
                yield len(chunk)
        self.unload()

    def unload(self) -> None:
        """Give the model's memory back to training."""
        vars(self).pop("model", None)

    def vectors(self, texts: Sequence[str]) -> Floats:
        """The cached unit vectors, [texts, dim]. An empty text has a row of zeros."""
        table = np.zeros((len(texts), 0), np.float32)
        with self._cache() as cache:
            for row, text in enumerate(texts):
                if text:
                    vector = np.frombuffer(_find(cache, text), "<f4")
                    if not table.size:
                        table = np.zeros((len(texts), len(vector)), np.float32)
                    table[row] = vector
        return table

    @property
    def prefix(self) -> str:
        """What the model expects before a document."""
        own = (self.model.prompts.get(name) for name in ("document", "passage", "corpus"))
        name = Path(self.name).name.casefold()
        usual = (prefix for pattern, prefix in _PREFIXES.items() if re.search(pattern, name))
        default = self.model.prompts.get(self.model.default_prompt_name)
        return next(filter(None, [*own, *usual, default]), "")

    @cached_property
    def model(self) -> Any:
        from sentence_transformers import SentenceTransformer
        from transformers import AutoConfig
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        source = {
            "revision": None if Path(self.name).is_dir() else self.revision,
            "trust_remote_code": self._trust_remote_code,
        }
        width = 0
        with suppress(OSError, ValueError, AttributeError):  # Not every model is a Transformer.
            width = AutoConfig.from_pretrained(self.name, **source).hidden_size
        try:
            # The pooling and the length limit come from the model's own files.
            return SentenceTransformer(
                self.name,
                device=self._device,
                model_kwargs={"dtype": "bfloat16" if width > WIDEST_IN_FLOAT32 else "float32"},
                **source,
            )
        except Exception as error:  # The hub, tokenizers and transformers share no error type.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"The encoder {self.name!r} can't be loaded: {cause}\n"
                "Give --encoder a sentence-transformers model or folder, or 'none' to train on "
                "IDs alone. A model that brings its own code also needs --trust-remote-code."
            ) from error

    @contextmanager
    def _cache(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=60)) as cache:
                cache.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector)")
                yield cache
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"The text cache {self._path} can't be used: {error}. "
                "Delete it, or set SEGUE_CACHE_DIR to a folder that you can write to."
            ) from error


def _identity(encoder: str) -> str:
    """A hub model is known by its name; a folder also by its files, which may be replaced."""
    parts: list[object] = [encoder]
    if (folder := Path(encoder)).is_dir():
        files = sorted(path for path in folder.resolve().rglob("*") if path.is_file())
        parts = [(path, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    if not encoder.endswith("all-MiniLM-L6-v2"):
        # Older caches hold vectors made with no prefix and a limit of 512 tokens. The default
        # encoder has no prefix and a lower limit, so its cache is still right.
        parts.append("own prefix and length")
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _digest(folder: Path) -> str:
    """Of the files that make a model, which its documents and a clone's history don't."""
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    own = [name for name in names if name.suffix != ".md" and "/." not in f"/{name.as_posix()}"]
    files = [(name.as_posix(), sha256(folder / name)) for name in own]
    return hashlib.sha256(repr(files).encode()).hexdigest()[:40]


def _downloaded_commit(encoder: str) -> str | None:
    """The commit that the hub's cache on this machine has, if it has the model."""
    repositories = [encoder] if "/" in encoder else [encoder, f"sentence-transformers/{encoder}"]
    cache = os.environ.get("SENTENCE_TRANSFORMERS_HOME")
    for repository, name in product(repositories, ("modules.json", "config.json")):
        with suppress(ValueError):  # Not a name that the hub allows.
            if isinstance(path := try_to_load_from_cache(repository, name, cache), str):
                return Path(path).parent.name
    return None


def _key(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _find(cache: sqlite3.Connection, text: str) -> bytes:
    row = cache.execute("SELECT vector FROM vectors WHERE key = ?", (_key(text),)).fetchone()
    return row[0] if row else b""
