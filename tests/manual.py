"""Turns a page of the manual into a program, and makes tiny models under the Hub names that the pages use."""

import json
import re
import shlex
import textwrap

from tests.tiny_tokenizers import CHAT_TEMPLATE, of_transformers

_BLOCK = re.compile(r"^ *```(python|sh)\n(.*?)^ *```", re.S | re.M)


def program_of(page):
    """The page's `python` blocks. One that starts with `# name.py` is written to that file instead.

    In the tutorial and the how-to pages, the commands run too, all but `pip install`.
    """
    steps = []
    for language, block in _BLOCK.findall(page.read_text()):
        code = textwrap.dedent(block)
        if language == "python":
            file = re.match(r"# (\w+\.py)\n", code)
            steps.append(f"__import__('pathlib').Path({file[1]!r}).write_text({code!r})" if file else code)
        elif page.stem == "tutorial" or page.parent.name == "how-to":
            steps += [_command(line) for line in code.splitlines() if not line.startswith("pip install")]
    return "\n".join(steps)


def _command(line):
    words = shlex.split(line, comments=True)
    arguments = words[1:] if words[0] == "python" else ["-m", *words]
    return f"__import__('subprocess').run([__import__('sys').executable, *{arguments!r}], check=True)"


def _embedder(hf, folder):
    tokenizer = of_transformers("word_piece")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    for part in (tokenizer, hf.BertModel(hf.BertConfig(vocab_size=len(tokenizer), **sizes))):
        part.save_pretrained(folder)
    steps = {"": "Transformer", "pooling": "Pooling"}
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in steps.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "pooling").mkdir()
    (folder / "pooling/config.json").write_text(json.dumps({"pooling_mode_mean_tokens": True}))


def _chat(hf, folder):
    tokenizer = of_transformers("byte_level", chat_template=CHAT_TEMPLATE)
    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config = hf.LlamaConfig(vocab_size=len(tokenizer), **sizes, pad_token_id=0, bos_token_id=1, eos_token_id=2)
    for part in (tokenizer, hf.LlamaForCausalLM(config)):
        part.save_pretrained(folder)


# transformers takes a folder of that name before it asks the Hub, so the pages run as they are written, and offline.
TINY_MODELS = {"sentence-transformers/all-MiniLM-L6-v2": _embedder, "HuggingFaceTB/SmolLM2-135M-Instruct": _chat}
