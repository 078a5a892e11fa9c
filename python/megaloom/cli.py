"""The command `megaloom`. `chat` and `serve` are here, and every other command is the native program's."""

import argparse
import os
import signal
import sys
from importlib.resources import files
from typing import Any, NoReturn

from megaloom.errors import Error, InputError, MachineError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see --help")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return int(text)


def _ordinals(text: str) -> list[int]:
    if not all(word.isdecimal() for word in text.split(",")):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 0,1")
    return [int(word) for word in text.split(",")]


def _knob(text: str) -> tuple[str, str]:
    knob, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"takes KNOB=VALUE, not {text!r}")
    return knob, value


def _parser(command: str, description: str) -> _Parser:
    """With the flags that are arguments of LLM."""
    parser = _Parser(f"megaloom {command}", description=description, allow_abbrev=False)
    parser.add_argument("model", metavar="MODEL", help="A Hugging Face model id or folder, or a bundle")
    add = parser.add_argument_group("the model").add_argument
    add("--device", choices=["cuda", "emulator"], default="cuda", help="Where to run (default cuda)")
    add("--weights", metavar="MODEL", help="For a bundle: the model id or folder to load")
    add("--tokenizer", metavar="MODEL", help="Take the tokenizer and the chat template from here")
    add("--random-weights", action="store_true", help="Run a model that has no weights, such as a preset")
    add("--quantize", choices=["fp8", "int4", "mxfp4", "nvfp4"], help="Round the layers' weights to this, at load")
    add("--kv-cache", choices=["bf16", "fp8"], default="bf16", help="The type of the KV cache (default bf16)")
    add("--set", dest="knobs", type=_knob, action="append", default=[], metavar="KNOB=VALUE", help="Fix a knob")
    add("--db", metavar="FILE", help="Use the winners in this database; --set overrides single knobs")
    add("--tp", type=_positive, metavar="N", help="Tensor parallelism: shard the model over this many ranks")
    add("--devices", type=_ordinals, default=[], metavar="N,...", help="The GPU of each rank")
    add("--batch", type=_positive, metavar="N", help="Sequences that run at once")
    add("--context", type=_positive, metavar="N", help="Tokens of the longest request (default: the model's limit)")
    add("--chunk", type=_positive, metavar="N", help="Token budget of a step, for chunked prefill (default 512)")
    add("--kv-tokens", type=_positive, metavar="N", help="Positions in the KV cache (default: what is needed and fits)")
    add("--draft", metavar="ngram|MODEL", help="Speculative decoding with ngram, a smaller model, or an EAGLE-3 head")
    add("--draft-tokens", type=_positive, metavar="N", help="Drafts of a sequence in one round, at most")
    add("--draft-quantize", choices=["fp8", "int4", "mxfp4", "nvfp4"], help="As --quantize, for the drafter")
    return parser


def _parse(parser: _Parser, words: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of LLM, and the command's own."""
    own = vars(parser.parse_intermixed_args(words))
    model = {name: own.pop(name) for name in vars(_parser("", "").parse_args(["MODEL"]))}
    return model | {"knobs": dict(model["knobs"])}, own


def _chat(words: list[str]) -> None:
    parser = _parser("chat", "Streams one answer, or holds a conversation. Sampling defaults are the checkpoint's.")
    parser.set_defaults(batch=1)
    add = parser.add_argument
    add("text", metavar="TEXT", nargs="?", help="A question. Without it, each line of standard input is one")
    add("--system", metavar="TEXT", help="A system message")
    add("--max-tokens", type=_positive, metavar="N", help="Of each answer (default: until it ends)")
    add("--temperature", type=float, metavar="N", help="0 is greedy")
    add("--top-k", type=int, metavar="N", help="Sample from the best k tokens; 0 for all")
    add("--top-p", type=float, metavar="N", help="Sample from the best tokens that hold this much probability")
    add("--repetition-penalty", type=float, metavar="N", help="Above 1, repeats are less likely")
    add("--seed", type=int, metavar="N", help="Seeds the sampling (default: a random one)")
    model, own = _parse(parser, words)
    from megaloom.conversation import converse

    converse(model, own.pop("text"), own.pop("system"), own)


def _serve(words: list[str]) -> None:
    parser = _parser("serve", "Serves a model over the OpenAI API.")
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="The address to listen on. Any but loopback needs --api-key")
    add("--port", type=int, default=8000, metavar="N", help="Default 8000; 0 takes a free one")
    add("--api-key", metavar="KEY", help="What clients must send as their bearer token (default: MEGALOOM_API_KEY)")
    add("--name", help="What clients call the model (default MODEL)")
    add("--max-body", type=_positive, default=8 << 20, metavar="BYTES", help="Of a request (default 8 MiB)")
    add("--max-queue", type=_positive, default=1024, metavar="N", help="Sequences running or waiting (default 1024)")
    add("--drain", type=_positive, default=30, metavar="SECONDS", help="For requests to end after SIGTERM (default 30)")
    model, own = _parse(parser, words)
    from megaloom.server import serve

    serve(model, **own | {"api_key": own["api_key"] or os.environ.get("MEGALOOM_API_KEY") or None})


def _become_native(words: list[str]) -> NoReturn:
    program = str(files("megaloom") / "bin/megaloom")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
    try:
        os.execv(program, [program, *words])
    except OSError as error:
        raise MachineError(f"{program}: {error.strerror}; install the package with pip") from None


def main() -> None:
    words = sys.argv[1:]
    # Ctrl-C ends it at once, even while native code compiles or loads.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        if words[:1] not in (["chat"], ["serve"]):
            _become_native(words)
        try:
            (_chat if words[0] == "chat" else _serve)(words[1:])
        except ModuleNotFoundError as error:
            raise MachineError(f"{sys.executable} lacks {error.name}; install megaloom with pip") from None
    except Error as error:
        print("megaloom: error:", *str(error).split(), file=sys.stderr)
        sys.exit(error.exit_code)
