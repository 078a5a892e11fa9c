"""The pieces that turn tokens into text, with no model."""

import json
import math
import random

import pytest
import tokenizers
from tokenizers import decoders, models, normalizers
from transformers import AutoTokenizer

from megaloom import InputError, Output, ToolCall
from megaloom.options import Defaults
from megaloom.reply import ReplyParser
from megaloom.template import ChatTemplate
from megaloom.text import Scanner
from megaloom.tokenizer import Detokenizer, Tokenizer

TEXT = "A  naïve 世界 🌍🌍 a\n b �!"
TOOLS = [
    {"function": {"name": "f", "parameters": {"properties": {"s": {"type": "string"}, "n": {"type": "integer"}}}}},
]
QWEN, LLAMA, GEMMA = "</think> <tool_call>", "ipython", "<channel|> <|tool_call>"


@pytest.fixture(scope="module")
def sentencepiece(tmp_path_factory):
    """As Llama 2's: a word begins with a mark, other characters fall back on bytes, and the first space is dropped."""
    pieces = ["<s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "▁a", "▁b"]
    merges = [("▁", "a"), ("▁", "b")]
    inner = tokenizers.Tokenizer(models.BPE({one: at for at, one in enumerate(pieces)}, merges, byte_fallback=True))
    inner.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    inner.decoder = decoders.Sequence(steps)
    inner.add_special_tokens(["<s>"])
    inner.enable_truncation(3)
    made = tmp_path_factory.mktemp("sentencepiece")
    inner.save(str(made / "tokenizer.json"))
    return Tokenizer(made)


def spelled(tokenizer, tokens, before=()):
    detokenizer = Detokenizer(tokenizer, before)
    return "".join(map(detokenizer.push, tokens)) + detokenizer.finish()


def test_tokens_one_by_one_give_the_whole_text(folder, sentencepiece):
    for tokenizer in (Tokenizer(folder), sentencepiece):
        tokens = tokenizer.encode(TEXT, add_special_tokens=False)
        assert spelled(tokenizer, tokens) == TEXT
        assert b"".join(map(tokenizer.bytes_of, tokens)).decode().strip() == TEXT
        for cut in range(1, TEXT.index("�")):
            prompt = tokenizer.encode(TEXT[:cut], add_special_tokens=False)
            if tokens[: len(prompt)] == prompt:
                assert spelled(tokenizer, tokens[len(prompt) :], prompt) == TEXT[cut:]


def test_a_special_token_does_not_take_the_next_space(sentencepiece):
    assert spelled(sentencepiece, [sentencepiece.id_of(piece) for piece in ("▁a", "<s>", "▁b")]) == "a b"


def test_a_special_token_that_marks_a_reply_is_kept(folder):
    tokenizer = Tokenizer(folder)
    detokenizer = Detokenizer(tokenizer, marks=["<|end|>"])
    assert "".join(map(detokenizer.push, tokenizer.encode("a<|end|>b<|start|>c"))) == "a<|end|>bc"


def test_random_bytes_decode_as_they_do_at_once(folder):
    tokenizer, dice = Tokenizer(folder), random.Random(0)
    for _ in range(300):
        tokens = [dice.randrange(100, 320) for _ in range(30)]
        assert spelled(tokenizer, tokens) == tokenizer.decode(tokens)


def test_a_stop_string_is_found_however_the_text_is_cut():
    dice = random.Random(0)
    for _ in range(3000):
        text, *marks = ("".join(dice.choices("abc", k=length)) for length in (12, 4, 3, 2))
        scanner, before, at = Scanner(marks), "", 0
        while at < len(text):
            passed, mark, _ = scanner.feed(text[at : (at := at + dice.randint(1, 5))])
            before += passed
            if mark:
                break
        end = next((end for end in range(13) if text[:end].endswith(tuple(marks))), None)
        assert before + mark + scanner.held == text[:end]


def call(arguments):
    return ToolCall("f", json.dumps(arguments))


@pytest.mark.parametrize(
    ("template", "prompt", "text", "reasoning", "content", "calls"),
    [
        (QWEN, "", "<think>\na\n\nb\n</think>\n\nc <think>", "a\n\nb", "c <think>", []),
        (QWEN, "<think>\n", "a</think>b", "a", "b", []),
        (QWEN, "", "<think>unfinished </thi", "unfinished </thi", "", []),
        (QWEN, "", "<thin", "", "<thin", []),
        (QWEN, "", 'a\n<tool_call>\n{"name": "f", "arguments": {"n": 1}}\n</tool_call>\n', "", "a", [call({"n": 1})]),
        (QWEN, "", "<think><tool_call></think><tool_call>{</tool_call>", "<tool_call>", "<tool_call>{</tool_call>", []),
        (QWEN, "", '<tool_call>{"name": "f", "argum', "", '<tool_call>{"name": "f", "argum', []),
        (
            QWEN,
            "",
            "<tool_call>\n<function=f>\n<parameter=s>\n1\n</parameter>\n<parameter=n>\n1\n</parameter>\n</function>\n"
            "</tool_call>",
            "",
            "",
            [call({"s": "1", "n": 1})],
        ),
        (GEMMA, "", "<|channel>thought\na\n<channel|>b", "a", "b", []),
        (GEMMA, "<|channel>thought\n<channel|>", "b", "", "b", []),
        (
            GEMMA,
            "",
            '<|tool_call>call:f{n:[1,{k:true}],s:<|"|>"a,b:\n<|"|>}<tool_call|>',
            "",
            "",
            [call({"n": [1, {"k": True}], "s": '"a,b:\n'})],
        ),
        (GEMMA, "", '<|tool_call>call:f{s:<|"|>a}<tool_call|>', "", '<|tool_call>call:f{s:<|"|>a}<tool_call|>', []),
        (LLAMA, "", '<|python_tag|>{"name": "f", "parameters": {}}; {"name": "f"}', "", "", [call({})] * 2),
        (LLAMA, "", ' {"name": "f", "parameters": {"s": ";"}}', "", "", [call({"s": ";"})]),
        (LLAMA, "", '{"name": "Ada"}', "", '{"name": "Ada"}', []),
        (LLAMA, "", " <think> {a} ", "", " <think> {a} ", []),
    ],
)
def test_a_reply_is_taken_apart_however_it_is_cut(template, prompt, text, reasoning, content, calls):
    for size in (1, 2, 7, len(text)):
        parser = ReplyParser(template, prompt, TOOLS, math.inf)
        parts = [Output(text[at : at + size]) for at in range(0, len(text), size)] + [Output(finish_reason="stop")]
        for part in parts:
            parser.parse(part)
        whole = Output.joined(parts)
        assert (whole.reasoning, whole.text, whole.tool_calls) == (reasoning, content, calls)
        assert whole.finish_reason == ("tool_calls" if calls else "stop")


def test_tools_need_a_template_that_knows_them():
    with pytest.raises(InputError, match="tools are not supported"):
        ReplyParser("{{ messages }}", "", TOOLS, math.inf)


def test_the_template_renders_as_in_transformers(folder):
    asked = {"type": "function", "function": {"name": "f", "arguments": {"city": "<Köln>"}}}
    messages = [{"role": "user", "content": "{{ 7 }}"}, {"role": "assistant", "content": "", "tool_calls": [asked]}]
    tools = [{"type": "function", "function": {"name": "f", "description": "<ü>"}}]
    theirs = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        messages, tools, tokenize=False, add_generation_prompt=True
    )
    assert ChatTemplate(folder, Tokenizer(folder)).render(messages, tools, {}) == theirs


@pytest.mark.parametrize(
    "source", ["{{ cycler.__init__.__globals__.os.getcwd() }}", "{{ messages.clear() }}", "{{ range(10**9) | list }}"]
)
def test_a_template_stays_in_its_sandbox(folder, tmp_path, source):
    (tmp_path / "chat_template.jinja").write_text(source)
    with pytest.raises(InputError, match="unsafe|sandbox"):
        ChatTemplate(tmp_path, Tokenizer(folder)).render([{"role": "user", "content": ""}], (), {})


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        ({}, {"temperature": 0}),
        ({"do_sample": True, "top_p": 0.9}, {"temperature": 1, "top_p": 0.9}),
        ({"do_sample": False, "temperature": 0.6, "max_new_tokens": 9}, {"temperature": 0, "max_tokens": 9}),
        ({"temperature": 0.6, "top_k": 20}, {"temperature": 0.6, "top_k": 20}),
    ],
)
def test_defaults_are_the_checkpoints(tmp_path, stored, options):
    (tmp_path / "generation_config.json").write_text(json.dumps(stored))
    assert Defaults(tmp_path).under({"seed": None}) == options
    assert Defaults(tmp_path).under({"temperature": 2})["temperature"] == 2


def test_a_default_that_we_lack_is_refused_where_it_matters(tmp_path):
    (tmp_path / "generation_config.json").write_text('{"do_sample": true, "typical_p": 0.5}')
    assert Defaults(tmp_path).under({"temperature": 0}) == {"temperature": 0}
    with pytest.raises(InputError, match="typical_p"):
        Defaults(tmp_path).under({})
