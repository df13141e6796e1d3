"""Download pretrained models by name, trace them, and save each with torch's answers for other inputs.

Usage: python trace_models.py FOLDER [NAME ...]
`run_models.py` then checks the files, where only tracedmodule is installed.
"""

import argparse
import pickle
import time
from pathlib import Path
from typing import NamedTuple

import torch
import transformers as hf

import tracedmodule as tm

SENTENCES = [
    "A traced model runs without the code that made it.",
    "Short.",
    "Sentences of different lengths are padded to the longest, and a mask tells the model where each one ends.",
]
NEW_TOKENS = 20


class Case(NamedTuple):
    model: torch.nn.Module
    example: dict
    others: list[dict]
    greedy: dict | None = None  # a prompt, and the tokens and text that torch generates from it


def images(repository, *sizes):
    model = hf.AutoModelForImageClassification.from_pretrained(repository)
    example, *others = ({"pixel_values": torch.randn(size)} for size in [(1, 3, 224, 224), (3, 3, 224, 224), *sizes])
    return Case(model, example, others)


def tokens(tokenizer, *sentences):
    return dict(tokenizer(list(sentences), padding=True, return_tensors="pt"))


def minilm(repository):
    tokenizer = hf.AutoTokenizer.from_pretrained(repository)
    others = [tokens(tokenizer, *SENTENCES), tokens(tokenizer, *SENTENCES[:2] * 4), tokens(tokenizer, "word " * 510)]
    return Case(hf.AutoModel.from_pretrained(repository), tokens(tokenizer, SENTENCES[0]), others)


def gpt2(repository):
    model, tokenizer = hf.AutoModelForCausalLM.from_pretrained(repository), hf.AutoTokenizer.from_pretrained(repository)
    tokenizer.pad_token = tokenizer.eos_token
    prompt = tokens(tokenizer, "The first rule of tracing a model is")
    generated = model.generate(
        **prompt, max_new_tokens=NEW_TOKENS, do_sample=False, pad_token_id=tokenizer.eos_token_id
    )
    greedy = {
        "prompt": prompt["input_ids"].numpy(),
        "tokens": generated.numpy(),
        "text": tokenizer.decode(generated[0]),
    }
    others = [tokens(tokenizer, *SENTENCES), tokens(tokenizer, "One")]
    return Case(model, tokens(tokenizer, SENTENCES[0]), others, greedy)


def t5(repository):
    tokenizer = hf.AutoTokenizer.from_pretrained(repository)

    def inputs(length, *sentences):
        encoded = tokens(tokenizer, *sentences)
        return encoded | {"decoder_input_ids": encoded["input_ids"][:, :length].clone()}

    model = hf.AutoModelForSeq2SeqLM.from_pretrained(repository)
    return Case(model, inputs(4, SENTENCES[0]), [inputs(1, SENTENCES[1]), inputs(9, *SENTENCES)])


def whisper(repository):
    def inputs(batch, length):
        return {
            "input_features": torch.randn(batch, 80, 3000),
            "decoder_input_ids": torch.randint(999, (batch, length)),
        }

    return Case(
        hf.WhisperForConditionalGeneration.from_pretrained(repository), inputs(1, 4), [inputs(2, 9), inputs(1, 1)]
    )


MODELS = {
    "microsoft/resnet-50": lambda repository: images(repository, (2, 3, 160, 197)),
    "sentence-transformers/all-MiniLM-L6-v2": minilm,
    "openai-community/gpt2": gpt2,
    "google/vit-base-patch16-224": images,
    "google-t5/t5-small": t5,
    "openai/whisper-tiny": whisper,
}


def arrays(mapping):
    return {key: value.numpy() for key, value in mapping.items() if torch.is_tensor(value)}


def save(repository, folder):
    torch.manual_seed(0)
    case = MODELS[repository](repository)
    started = time.perf_counter()
    traced = tm.trace_module(case.model.eval(), **case.example)
    seconds = time.perf_counter() - started
    path = folder / f"{repository.rpartition('/')[2]}.tm"
    tm.save(traced, path, metadata={"source": repository})
    with torch.no_grad():
        runs = [(arrays(inputs), arrays(case.model(**inputs))) for inputs in (case.example, *case.others)]
    path.with_suffix(".runs").write_bytes(pickle.dumps({"runs": runs, "greedy": case.greedy}))
    print(f"{repository}: traced in {seconds:.0f} s, {path.stat().st_size / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(MODELS)}; all by default")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    for name in options.names or MODELS:
        save(name, options.folder)
