"""Trace pretrained models with the command, and save what the original libraries answer for texts, images and speech.

Usage: python trace_with_command.py FOLDER [NAME ...]
`run_with_command.py` then checks the files, where there is no torch. The speech is made by the program espeak-ng.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
import transformers as hf
from PIL import Image

PHOTO = Path(__file__).parents[2] / "docs/viewer.png"
SPEECH = "The quick brown fox jumps over the lazy dog. Thank you very much for listening."
SENTENCES = ["A traced model runs without the code that made it.", "Short.", "A text past the limit is cut. " * 60]


def generated(model, inputs, **settings):
    """The new tokens of the first row."""
    with torch.no_grad():
        tokens = model.generate(**inputs, **settings)[0]
    return tokens if model.config.is_encoder_decoder else tokens[inputs["input_ids"].shape[1] :]


def text_check(tokenizer, tokens, *words, **settings):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    return {"command": ["generate", *words, *options], "text": tokenizer.decode(tokens, skip_special_tokens=True)}


def smollm(repository, folder):
    model = hf.AutoModelForCausalLM.from_pretrained(repository, dtype="float32")
    tokenizer, question = hf.AutoTokenizer.from_pretrained(repository), "Why is the sky blue?"
    messages = [{"role": "user", "content": question}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    yield text_check(tokenizer, generated(model, inputs, max_new_tokens=48), "--chat", question, max_new_tokens=48)


def gpt2(repository, folder):
    model, tokenizer = hf.AutoModelForCausalLM.from_pretrained(repository), hf.AutoTokenizer.from_pretrained(repository)
    for prompt in ("The first rule of tracing a model is", "東京は日本の"):
        tokens = generated(model, tokenizer(prompt, return_tensors="pt"), max_new_tokens=32)
        yield text_check(tokenizer, tokens, prompt, max_new_tokens=32)


def t5(repository, folder):
    model, tokenizer = (
        hf.AutoModelForSeq2SeqLM.from_pretrained(repository),
        hf.AutoTokenizer.from_pretrained(repository),
    )
    prompt = f"translate English to German: {SENTENCES[0]}"
    for beams in (1, 4):
        settings = {"max_new_tokens": 40, "num_beams": beams}
        tokens = generated(model, tokenizer(prompt, return_tensors="pt"), **settings)
        yield text_check(tokenizer, tokens, prompt, **settings)


def whisper(repository, folder):
    model = hf.AutoModelForSpeechSeq2Seq.from_pretrained(repository)
    processor = hf.AutoProcessor.from_pretrained(repository)
    subprocess.run(["espeak-ng", "-s", "130", "-w", folder / "speech.wav", SPEECH], check=True)
    samples, rate = soundfile.read(folder / "speech.wav", dtype="float32")  # at 22,050 Hz
    soundfile.write(folder / "stereo.wav", np.stack([samples, samples], axis=1), rate, "FLOAT")
    inputs = processor(soxr.resample(samples, rate, 16000), sampling_rate=16000, return_tensors="pt")
    yield text_check(processor, generated(model, inputs), "--audio", "speech.wav")
    yield text_check(processor, generated(model, inputs, language="en"), "--audio", "stereo.wav", language="en")


def resnet(repository, folder):
    """The photo is stored on its side, as a camera stores it. Pillow's resizing is asked for, since ours is that."""
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(PHOTO).convert("RGB").transpose(Image.Transpose.ROTATE_90).save(folder / "photo.jpg", exif=exif)
    processor = hf.AutoImageProcessor.from_pretrained(repository, backend="pil")
    best = hf.pipeline("image-classification", repository, image_processor=processor)(str(folder / "photo.jpg"))
    yield {"command": ["run", "--image", "photo.jpg"], "labels": [[each["score"], each["label"]] for each in best]}


def minilm(repository, folder):
    from sentence_transformers import SentenceTransformer

    words = ["run", "--method", "embed", *(f"--text={sentence}" for sentence in SENTENCES)]
    yield {"command": words, "vectors": SentenceTransformer(repository).encode(SENTENCES).tolist()}


MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": smollm,
    "openai-community/gpt2": gpt2,
    "google-t5/t5-small": t5,
    "openai/whisper-tiny": whisper,
    "microsoft/resnet-50": resnet,
    "sentence-transformers/all-MiniLM-L6-v2": minilm,
}


def save(repository, folder):
    path, started = folder / f"{repository.rpartition('/')[2]}.tm", time.perf_counter()
    command = [sys.executable, "-m", "tracedmodule", "trace", repository, "--dtype", "float32", "-o", path]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - started
    path.with_suffix(".json").write_text(json.dumps(list(MODELS[repository](repository, folder))))
    print(f"{repository}: the command took {seconds:.0f} s, {path.stat().st_size / 1e6:.0f} MB", flush=True)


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
