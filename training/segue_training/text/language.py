"""The language of the item text: which encoder suits it, and whether a given one can read it."""

import re
from collections.abc import Sequence
from typing import Any

from py3langid.langid import MODEL_FILE, LanguageIdentifier

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TEXTS_TOGETHER = 10
"""A title alone is too short to show its language."""
NOT_FOREIGN = ("en", "pcm", "zxx")
"""English, the pidgin that terse English is mistaken for, and codes with no language at all."""
SAMPLE_TEXTS = 200
SAMPLE_CHARACTERS = 300

_FIELD_NAME = re.compile(r"[\w-]+: ")
"""A column's name, which is often English whatever its cells are."""
_FOREIGN_LETTER = re.compile(r"[^\W\d_a-zA-Z]")
_WHOLE_SYLLABLE = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
"""Chinese, Japanese and Korean characters, each of which is a fair token on its own."""


def suitable_encoder(texts: Sequence[str]) -> str:
    """The multilingual encoder, if over a quarter of the text is surely not English."""
    texts = [text for text in texts if text]
    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    starts = range(0, len(texts), TEXTS_TOGETHER * (len(texts) // (2 * SAMPLE_TEXTS) + 1))
    foreign = 0
    for start in starts:
        passage = ". ".join(t[:SAMPLE_CHARACTERS] for t in texts[start : start + TEXTS_TOGETHER])
        language, probability = identifier.classify(_FIELD_NAME.sub(" ", passage).lower())
        foreign += language not in NOT_FOREIGN and probability > 0.5
    return MULTILINGUAL if foreign > len(starts) / 4 else ENGLISH


def foreign_sample(texts: Sequence[str]) -> list[str]:
    """Some of the texts that have letters beyond English ones, if such texts are common."""
    sample = [text[:SAMPLE_CHARACTERS] for text in texts[:: len(texts) // SAMPLE_TEXTS + 1] if text]
    foreign = [text for text in sample if _FOREIGN_LETTER.search(text)]
    return foreign if len(foreign) > len(sample) / 4 else []


def can_read(tokenizer: Any, texts: Sequence[str]) -> bool:
    """Whether a tokenizer's vocabulary holds words with the foreign letters of `texts`.

    One built for English turns such letters into its unknown token, drops their accents, or spells
    their words out a letter at a time.
    """
    encoded = tokenizer(list(texts), add_special_tokens=False, return_offsets_mapping=True)
    letters = sum(len(_FOREIGN_LETTER.findall(text)) for text in texts)
    unknown = in_words = 0
    for text, tokens, spans in zip(
        texts, encoded["input_ids"], encoded["offset_mapping"], strict=True
    ):
        for token, (start, end) in zip(tokens, spans, strict=True):
            found = _FOREIGN_LETTER.findall(text[start:end].lower())
            if token == tokenizer.unk_token_id:
                unknown += len(found)
            elif found:
                piece = tokenizer.decode([token]).strip("# ").lower()
                if len(piece) > 1 or _WHOLE_SYLLABLE.match(piece):
                    in_words += sum(letter in piece for letter in found)
    return unknown < 0.1 * letters and in_words > 0.25 * letters
