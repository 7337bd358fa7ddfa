"""Real Transformer encoders, small enough to build in a test."""


def small_transformer(folder, words, config, most_tokens=64, prompts=None, pooling="mean"):
    """A sentence-transformers folder with random weights, whose vocabulary is `words`."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import AutoModel, PreTrainedTokenizerFast

    vocabulary = {word: at for at, word in enumerate(["[UNK]", "[PAD]", *words])}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    special = {"unk_token": "[UNK]", "pad_token": "[PAD]"}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder / "raw")
    AutoModel.from_config(config).save_pretrained(folder / "raw")
    modules = [
        Transformer(str(folder / "raw"), max_seq_length=most_tokens),
        Pooling(config.hidden_size, pooling),
    ]
    SentenceTransformer(modules=modules, prompts=prompts).save(str(folder), create_model_card=False)
    return str(folder)


def small_bert(folder, words, width=8, **details):
    from transformers import BertConfig

    sizes = {"num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = BertConfig(
        vocab_size=len(words) + 2, hidden_size=width, max_position_embeddings=1024, **sizes
    )
    return small_transformer(folder, words, config, **details)
