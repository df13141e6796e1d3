"""Small tokenizers of each usual kind, made on the spot."""

import functools

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}\n"
    "{{ '<' + message.role + '>' + message['content'].strip() + eos_token }}\n"
    "{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
)
SPECIAL = ["<pad>", "<s>", "</s>", "<unk>"]
LETTERS = [chr(code) for code in range(33, 127)]


def _numbered(*groups):
    tokens = dict.fromkeys(token for group in groups for token in group)
    return {token: index for index, token in enumerate(tokens)}


def _byte_level():
    """As GPT-2's: any text, a byte at a time."""
    vocabulary = _numbered(SPECIAL, sorted(pre_tokenizers.ByteLevel.alphabet()), ["he", "Ġt", "Ġthe"])
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, [("h", "e"), ("Ġ", "t"), ("Ġt", "he")]))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return tokenizer


def _byte_fallback():
    """As Llama's: a mark for the space, and tokens for the bytes of unknown characters."""
    vocabulary = _numbered(SPECIAL, [f"<0x{byte:02X}>" for byte in range(256)], LETTERS, ["▁", "▁a"])
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, [("▁", "a")], unk_token="<unk>", byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", "<s> $A <s> $B", [("<s>", 1)])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


def _word_piece():
    """As BERT's, with token types."""
    words = ["the", "n't", "'s", "'ve", "'re"]
    vocabulary = _numbered(SPECIAL, LETTERS, words, [f"##{letter}" for letter in LETTERS])
    tokenizer = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token="<unk>"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.NFKC(), pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    tokenizer.decoder = decoders.WordPiece(cleanup=False)
    return tokenizer


KINDS = {"byte_level": _byte_level, "byte_fallback": _byte_fallback, "word_piece": _word_piece}


@functools.cache
def definition(kind):
    """The content of a tokenizer.json."""
    tokenizer = KINDS[kind]()
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer.to_str()


def of_transformers(kind, **options):
    import transformers

    special = dict(zip(["pad_token", "bos_token", "eos_token", "unk_token"], SPECIAL, strict=True))
    if kind == "word_piece":
        special["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    backend = tokenizers.Tokenizer.from_str(definition(kind))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special | options)
