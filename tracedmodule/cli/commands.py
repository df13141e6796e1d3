"""The commands, their options and their exit statuses. Each imports its work when it runs, so `--help` is quick."""

from __future__ import annotations

import io
import json
import math
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

import tracedmodule as tm
from tracedmodule.cli import console, paths
from tracedmodule.cli.console import CommandError
from tracedmodule.errors import FormatError, TracedModuleError

CHECK_FAILED, TROUBLE, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141  # the last two are a shell's for those signals

_Function = TypeVar("_Function", bound=Callable[..., None])


class _Main(click.Group):
    """Turns whatever ends a command into a short message and a status."""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: console.say(f"warning: {message}")
                return super().invoke(ctx)
        except click.exceptions.Exit:
            raise
        except click.UsageError as error:  # its text may quote an argument
            raise click.UsageError(console.escaped(error.format_message()), error.ctx) from None
        except BrokenPipeError:
            ctx.exit(PIPE_CLOSED)
        except KeyboardInterrupt:
            console.say("interrupted")
            ctx.exit(INTERRUPTED)
        except (Exception, SystemExit) as error:  # a model that exits has not succeeded, whatever its status
            console.say(traceback.format_exc() if ctx.params["traceback"] else f"error: {console.explain(error)}")
            if not (ctx.params["traceback"] or isinstance(error, TracedModuleError | OSError)):
                console.say("`tracedmodule --traceback COMMAND ...` shows where this happened.")
            ctx.exit(TROUBLE)


def _finite(ctx: click.Context, option: click.Parameter, number: float | None) -> float | None:
    if number is not None and not math.isfinite(number):
        raise click.BadParameter(f"{number} would let any answer pass.")
    return number


def _file_name(ctx: click.Context, option: click.Parameter, name: str | None) -> Path | None:
    if name == "-":
        raise click.BadParameter("name a file; - does not stand for stdout.")
    if name is not None and not os.path.basename(name):  # `Path` would drop the slash, and write a file of that name
        raise click.BadParameter("name a file, not a folder.")
    return None if name is None else Path(name)


_PATH = click.Path(path_type=Path, readable=False)  # opening a file tells best what is wrong with it
_file = click.argument("file", type=_PATH)
_inputs = click.option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    metavar="[NAME=]FILE",
    help="An .npy file or a number, by position or by name, or an .npz file of several inputs. Can be repeated.",
)
_code = click.option(
    "--code",
    multiple=True,
    type=_PATH,
    metavar="FILE.py",
    help="Run this Python file first, to register your own functions, modules, types or backends.",
)
_backend = click.option(
    "--backend",
    default="numpy",
    metavar="NAME",
    help="numpy (the default), torch, onnxruntime, onnxruntime-frozen or your own.",
)
_tolerance = click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    callback=_finite,
    metavar="NUMBER",
    help="How far two answers may differ, relative to the largest value. By default 1e-4 for float32.",
)


_quantize = click.option(
    "--quantize",
    type=click.Choice(["int8", "int4", "float16", "bfloat16"]),
    help="Store the weights of linear layers, convolutions and embeddings so. This changes the answers a little.",
)


def _output(what: str, *, required: bool = True) -> Callable[[_Function], _Function]:
    return click.option("-o", "--output", callback=_file_name, required=required, metavar="FILE", help=what)


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(tm.__version__, prog_name="tracedmodule")
@click.option("--traceback", is_flag=True, help="Show where an error came from.")
def main(traceback: bool) -> None:
    """Trace a model into one file that runs with NumPy alone, and look inside such files.

    The exit status is 0 for success, 1 when `diff` finds a difference or `verify` a bad file, and 2 for trouble.
    """


@main.command()
def demo() -> None:
    """Trace a small model, save it, and run the file in a new process."""
    from tracedmodule.cli.demo import run_demo

    run_demo()


@main.command()
@click.argument("source")
@_output("The .tm file to write.")
@_inputs
@_code
@_tolerance
@click.option("--revision", metavar="NAME", help="The branch, tag or commit of a model on the Hugging Face Hub.")
@click.option(
    "--dtype",
    type=click.Choice(["float32", "float16", "bfloat16", "float64"]),
    help="The dtype of a Hugging Face model. By default the one that it was saved in; float32 runs fastest.",
)
@_quantize
@click.option("--no-self-test", is_flag=True, help="Leave the example and its result out of the file.")
def trace(
    source: str,
    output: Path,
    inputs: tuple[str, ...],
    code: tuple[Path, ...],
    tolerance: float | None,
    revision: str | None,
    dtype: str | None,
    quantize: str | None,
    no_self_test: bool,
) -> None:
    """Trace a model into a file.

    SOURCE is a Hugging Face name or folder, a .pt2 file from torch.export, or FILE.py:OBJECT. A Hugging Face
    model's own code is never run. The other two kinds do run code, so use only those that you trust.

    Text, image and audio models from Hugging Face and .pt2 files need no --input. A Hugging Face model's
    tokenizer or processor goes into the file too, and so does its generation or its pooling of sentences.
    """
    from tracedmodule.cli import arrays, converting, hub_parts, model_arguments, python_files
    from tracedmodule.graph.printer import format_signature

    paths.check_output(output, ".tm", [*model_arguments.files_of(source), *arrays.files_of(inputs), *code])
    example = arrays.read(inputs) if inputs else None
    python_files.run(code)
    model, (args, kwargs), metadata, checkpoint = model_arguments.load(source, example, revision, dtype)
    try:
        with console.progress("tracing"):
            traced = tm.trace(model, args, kwargs, tolerance=tolerance)
    except Exception as error:
        if example and not isinstance(error, TracedModuleError):  # the model's own, most often about its input
            error.add_note(f"--input gave the model {arrays.described(example)}.")
        raise
    if checkpoint:
        whole = hub_parts.add_parts(traced, model, kwargs, checkpoint, may_widen=not (dtype or inputs))
        if whole is None:
            console.say("warning: generation cannot be traced in half precision, so this goes on as --dtype float32")
            del model, traced  # to free their memory
            ctx = click.get_current_context()
            ctx.invoke(trace, **ctx.params | {"dtype": "float32", "code": ()})
            return
        traced = whole
    examples: list[arrays.Arguments] | None = [] if no_self_test else [(args, kwargs)]
    if quantize:
        with console.progress("quantising"):
            traced, examples = converting.quantized(traced, quantize, examples), None
    with console.progress("saving"):
        tm.save(traced, output, metadata=metadata, examples=examples)
    console.show(format_signature(traced.graph))
    paths.announce(output)


@main.command()
@_file
@click.option("--json", "as_json", is_flag=True, help="Print all that tm.inspect gives, as JSON.")
@click.option("--graph", is_flag=True, help="Print every graph too.")
def inspect(file: Path, as_json: bool, graph: bool) -> None:
    """Describe a file, without reading its weights."""
    from tracedmodule.cli import report

    info = tm.inspect(file)
    graphs = report.graphs(tm.load(file, verify=False, strict=False)) if graph else []
    if as_json:
        console.show(json.dumps(info | {"graphs": graphs} if graph else info, indent=2).replace("\x7f", r"\u007f"))
    else:
        console.show("\n\n".join([report.summary(info), *graphs]))


@main.command()
@click.argument("files", nargs=-1, required=True, type=_PATH, metavar="FILE...")
@_code
@_tolerance
@click.pass_context
def verify(ctx: click.Context, files: tuple[Path, ...], code: tuple[Path, ...], tolerance: float | None) -> None:
    """Check the digests of files, and replay their embedded examples.

    The status is 1 if a file is bad, and 2 if one could not be checked.
    """
    from tracedmodule.cli import python_files, report

    python_files.run(code)
    status = 0
    for file in files:
        try:
            with console.progress("verifying"):
                verdict = f"ok ({report.checks(tm.verify(file, tolerance=tolerance))})"
        except (TracedModuleError, OSError) as error:
            console.say(f"error: {console.explain(error)}")
            bad = isinstance(error, FormatError | tm.GuardError) and not isinstance(error, tm.VersionError)
            verdict, status = "FAILED" if bad else "not checked", max(status, CHECK_FAILED if bad else TROUBLE)
        console.show(f"{console.escaped(str(file))}: {verdict}")
    ctx.exit(status)


@main.command()
@_file
@_inputs
@click.option("--text", multiple=True, metavar="TEXT", help="A text, or - for stdin. Repeat it for a batch.")
@click.option("--text-pair", multiple=True, metavar="TEXT", help="The second part of each --text, such as a passage.")
@click.option("--image", multiple=True, type=_PATH, metavar="FILE", help="A picture. Repeat it for a batch.")
@click.option("--audio", multiple=True, type=_PATH, metavar="FILE", help="A sound file. Repeat it for a batch.")
@_output("The .npz file to write. Without it, the outputs are only described.", required=False)
@click.option("--method", default="forward", metavar="NAME", help="Another traced method to call.")
@_backend
@click.option("--profile", is_flag=True, help="Show where the time goes.")
@_code
def run(
    file: Path,
    inputs: tuple[str, ...],
    text: tuple[str, ...],
    text_pair: tuple[str, ...],
    image: tuple[Path, ...],
    audio: tuple[Path, ...],
    output: Path | None,
    method: str,
    backend: str,
    profile: bool,
    code: tuple[Path, ...],
) -> None:
    """Run a file on arrays, texts, images or sounds, or on its embedded example.

    For a classifier, the best labels are printed too.
    """
    from tracedmodule.cli import arrays, calling, labels, python_files, report, texts
    from tracedmodule.runtime.traced_module import runtime_of

    if output:
        paths.check_output(output, ".npz", [file, *arrays.files_of(inputs), *image, *audio, *code])
    batch = texts.batch(text, text_pair)
    python_files.run(code)
    model = tm.load(file, backend=backend)
    given = arrays.read(inputs)
    if batch or image or audio:
        given = calling.with_preprocessed(model, method, given, batch, image, audio)
    args, kwargs = calling.arguments(model, method, given)
    with console.progress("running"):
        outputs = calling.named_outputs(runtime_of(model).call(method, *args, **kwargs))
    if output:
        arrays.write(output, outputs)
        paths.announce(output)
    console.show("\n\n".join([report.outputs(outputs), *labels.best(outputs, tm.metadata(model))]))
    if profile:  # of a second call, since the first one also builds the plan
        with console.progress("profiling"), tm.profile() as profiled:
            runtime_of(model).call(method, *args, **kwargs)
        console.show(f"\n{profiled.table()}")


@main.command()
@_file
@click.argument("prompt", required=False)
@click.option("--chat", is_flag=True, help="Give the prompt as a user's message, in the model's chat template.")
@click.option("--system", metavar="TEXT", help="A system message before the prompt. It implies --chat.")
@click.option("--audio", type=_PATH, metavar="FILE", help="A sound file, in place of a prompt.")
@click.option("--image", type=_PATH, metavar="FILE", help="A picture, in place of a prompt.")
@click.option("--max-new-tokens", type=int, help="The most tokens to write. By default the model's limit, or 256.")
@click.option("--min-new-tokens", type=int, help="The fewest tokens to write.")
@click.option(
    "--stop", "stop_strings", multiple=True, metavar="TEXT", help="End once this is written. Can be repeated."
)
@click.option("--do-sample/--greedy", default=None, help="Draw each token, or take the likeliest.")
@click.option("--temperature", type=float, help="Sample, more evenly as this rises. 0 is --greedy.")
@click.option("--top-k", type=int, help="Sample from this many of the likeliest tokens.")
@click.option("--top-p", type=float, help="Sample from the likeliest tokens that add up to this probability.")
@click.option("--min-p", type=float, help="Sample from the tokens with this share of the likeliest's probability.")
@click.option("--seed", type=int, help="Make sampling repeat.")
@click.option("--num-beams", type=int, help="Search with this many beams. The text then comes at the end.")
@click.option("--repetition-penalty", type=float, help="Above 1, makes the tokens so far less likely.")
@click.option("--no-repeat-ngram-size", type=int, help="Never repeat a run of this many tokens.")
@click.option("--language", metavar="NAME", help="The language of the audio, for Whisper. By default it is detected.")
@click.option("--task", metavar="NAME", help="transcribe or translate, for Whisper.")
@_backend
@_code
def generate(
    file: Path,
    prompt: str | None,
    chat: bool,
    system: str | None,
    audio: Path | None,
    image: Path | None,
    backend: str,
    code: tuple[Path, ...],
    **settings: Any,
) -> None:
    """Write a model's text as it comes, from a prompt, a sound or a picture.

    Without PROMPT, or with -, it is read from stdin. A setting that is left out has the model's own default.
    """
    from tracedmodule.cli import generating, python_files

    given = generating.prompt_of(prompt, chat, system, audio or image)
    python_files.run(code)
    generating.generate(tm.load(file, backend=backend), given, audio, image, settings)


@main.command()
@_file
@_output("The file to write: .tm or .onnx.")
@_inputs
@click.option(
    "--load-weights", type=_PATH, metavar="FILE", help="Take new weights from a safetensors file or a torch checkpoint."
)
@click.option("--optimize", is_flag=True, help="Fuse and fold what can be, and then replay the embedded examples.")
@_quantize
@_code
@_tolerance
def convert(
    file: Path,
    output: Path,
    inputs: tuple[str, ...],
    load_weights: Path | None,
    optimize: bool,
    quantize: str | None,
    code: tuple[Path, ...],
    tolerance: float | None,
) -> None:
    """Write a torch archive, a MegEngine pickle or a .tm file as today's .tm or as ONNX.

    --input gives an example to embed. A TorchScript archive needs one, to build its graph.
    """
    from tracedmodule.cli import arrays, converting, python_files

    suffix = output.suffix.lower()
    if suffix not in (".tm", ".onnx"):
        raise CommandError(f"cannot tell the format of {console.escaped(str(output))}; end its name with .tm or .onnx")
    paths.check_output(output, suffix, [file, *arrays.files_of(inputs), *filter(None, [load_weights]), *code])
    given = arrays.read(inputs)
    python_files.run(code)
    with console.progress("converting"):
        loaded = tm.load(file, strict=optimize or suffix == ".onnx" or file.suffix == ".pt2")
        model, examples = converting.converted(loaded, given, load_weights, optimize=optimize, tolerance=tolerance)
        if quantize:
            model, examples = converting.quantized(model, quantize, examples), None
        if suffix == ".onnx":
            tm.to_onnx(model, output)
        else:
            tm.save(model, output, metadata=tm.metadata(loaded), examples=examples)
    paths.announce(output)


@main.command()
@click.argument("a", type=_PATH)
@click.argument("b", type=_PATH)
@_inputs
@_code
@_tolerance
@click.pass_context
def diff(
    ctx: click.Context, a: Path, b: Path, inputs: tuple[str, ...], code: tuple[Path, ...], tolerance: float | None
) -> None:
    """Compare the structure and weights of two files.

    With --input both are also run, to find the first module whose output differs.

    The status is 0 if they are the same, 1 if they differ, and 2 for trouble.
    """
    from tracedmodule.cli import arrays, calling, converting, python_files

    given = arrays.read(inputs)
    python_files.run(code)
    first, second = (converting.with_graphs(tm.load(file, strict=bool(inputs)), given) for file in (a, b))
    args, kwargs = calling.arguments(first, "forward", given) if inputs else ((), {})
    with console.progress("comparing"):
        difference = tm.diff(first, second, *args, tolerance=tolerance, **kwargs)
    console.show(str(difference))
    ctx.exit(CHECK_FAILED if difference else 0)


@main.command()
@_file
@_output("The HTML page to write.")
def view(file: Path, output: Path) -> None:
    """Draw a file's graph as one HTML page. It works offline and holds no weights."""
    from tracedmodule import viewer
    from tracedmodule.utils.atomic_write import atomic_write

    paths.check_output(output, ".html", [file])
    with console.progress("drawing"):
        page = viewer.page_html(tm.load(file, verify=False, strict=False), file.name)
    with atomic_write(output) as stream:
        stream.write(page.encode())
    paths.announce(output)
