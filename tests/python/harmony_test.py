"""gpt-oss's chat format. Its library takes only the real vocabulary, so most of these tests are skipped unless
TIKTOKEN_ENCODINGS_BASE names a folder that holds o200k_base.tiktoken."""

import base64
import math
import os
from pathlib import Path

import openai
import pytest
import tokenizers
import torch
from benchmarks.http_clients import Server
from transformers import GptOssConfig, GptOssForCausalLM
from transformers.convert_slow_tokenizer import bytes_to_unicode

from conftest import PROGRAM
from megaloom import InputError, Output, ToolCall
from megaloom.harmony import HarmonyFormat, conversation_of
from megaloom.tokenizer import Tokenizer

MARKS = {2: "return", 3: "constrain", 5: "channel", 6: "start", 7: "end", 8: "message", 12: "call"}  # past 200000
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": {}}}}]
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": "ö"}'}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Hello", "reasoning_content": "old"},
    {"role": "user", "content": [{"type": "text", "text": "Go<|end|>"}]},
    {"role": "assistant", "content": None, "reasoning_content": "new", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "7"},
]


def write_tokenizer(folder, pieces):
    spelling = bytes_to_unicode()
    vocabulary = {"".join(map(spelling.get, piece)): token for token, piece in enumerate(pieces)}
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    inner.decoder = tokenizers.decoders.ByteLevel()
    inner.add_special_tokens([f"<|{MARKS.get(number, number)}|>" for number in range(-2, 13)])
    inner.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    source = Path(os.environ.get("TIKTOKEN_ENCODINGS_BASE", "/nowhere"), "o200k_base.tiktoken")
    if not source.is_file():
        pytest.skip("TIKTOKEN_ENCODINGS_BASE has no o200k_base.tiktoken")
    pieces = [base64.b64decode(line.split()[0]) for line in source.read_bytes().splitlines()]
    return write_tokenizer(tmp_path_factory.mktemp("gpt-oss"), pieces)


@pytest.fixture(scope="module")
def chat(checkpoint):
    return HarmonyFormat(Tokenizer(checkpoint))


def test_messages_go_to_their_channels():
    _, developer, *turns = conversation_of(MESSAGES, TOOLS, {}).messages
    assert developer.content[0].instructions == "Be brief."
    assert [tool.name for tool in developer.content[0].tools["functions"].tools] == ["f"]
    assert [(one.author.name or one.author.role, one.channel, one.recipient, one.content[0].text) for one in turns] == [
        ("user", None, None, "Hi"),
        ("assistant", "final", None, "Hello"),
        ("user", None, None, "Go<|end|>"),
        ("assistant", "analysis", None, "new"),
        ("assistant", "commentary", "functions.f", '{"a":"ö"}'),
        ("functions.f", "commentary", "assistant", "7"),
    ]
    answered = [*MESSAGES, {"role": "assistant", "content": "It is 7."}, {"role": "user", "content": "Thanks"}]
    assert "analysis" not in [one.channel for one in conversation_of(answered, TOOLS, {}).messages]


@pytest.mark.parametrize(
    ("messages", "variables", "complaint"),
    [
        (MESSAGES, {"reasoning_effort": "most"}, "low, medium or high"),
        ([MESSAGES[-1]], {}, "answers no earlier call"),
        ([{"role": "judge", "content": ""}], {}, "'judge' is not supported"),
    ],
)
def test_bad_conversations_are_refused(messages, variables, complaint):
    with pytest.raises(InputError, match=complaint):
        conversation_of(messages, (), variables)


def test_another_vocabulary_is_refused(tmp_path):
    with pytest.raises(InputError, match="not the vocabulary of gpt-oss"):
        HarmonyFormat(Tokenizer(write_tokenizer(tmp_path, [b"a"])))


def test_a_mark_in_a_message_stays_text(chat):
    tokens = chat.render(MESSAGES, TOOLS, {"reasoning_effort": "low"})
    text = chat.encoding.decode(tokens)
    assert "Reasoning: low" in text and "type f = " in text and text.endswith("7<|end|><|start|>assistant")
    assert tokens.count(200007) == text.count("<|end|>") - 1


THINK, THEN = "<|channel|>analysis<|message|>Hm 🌍<|end|>", "<|start|>assistant<|channel|>"


@pytest.mark.parametrize(
    ("text", "reasoning", "content", "calls"),
    [
        (f"{THINK}{THEN}final<|message|>Grüße 🦩<|return|>", "Hm 🌍", "Grüße 🦩", []),
        (f"{THINK}{THEN}commentary to=functions.f <|constrain|>json<|message|>{{}}<|call|>", "Hm 🌍", "", ["{}"]),
        (" to=functions.f<|channel|>commentary json<|message|>{}<|call|>", "", "", ["{}"]),
        (f"<|channel|>commentary<|message|>Wait.<|end|>{THEN}commentary to=functions.f<|message|>{{<|call|>",)
        + ("", "Wait.{", []),
        ("No header<|return|>", "", "No header", []),
        ("<|message|>No channel<|return|>", "", "No channel", []),
        (f"{THINK}No start<|return|>", "Hm 🌍", "No start", []),
    ],
)
def test_a_reply_is_taken_apart(chat, text, reasoning, content, calls):
    parts = [Output(token_ids=[token]) for token in chat.encoding.encode(text, allowed_special="all")]
    parts[-1].finish_reason = "stop"
    reply = chat.reply(math.inf)
    for part in parts:
        reply.parse(part)
    whole = Output.joined(parts)
    assert (whole.reasoning, whole.text, whole.tool_calls) == (
        reasoning,
        content,
        [ToolCall("f", one) for one in calls],
    )
    assert whole.finish_reason == ("tool_calls" if calls else "stop")


@pytest.mark.parametrize(("text", "content"), [("<|message|>Cut", "Cut"), ("Cut", "Cut"), ("<|channel|>fin", "")])
def test_a_reply_that_is_cut_keeps_its_words(chat, text, content):
    output = Output(token_ids=chat.encoding.encode(text, allowed_special="all"), finish_reason="length")
    chat.reply(math.inf).parse(output)
    assert output.text == content


@torch.no_grad()
def test_the_server_chats(checkpoint, chat):
    # As in scripted_model.py, each token has the next as its likeliest follower. So none may come twice.
    script = chat.encoding.encode("assistant<|channel|>final<|message|>It is 4.<|return|>", allowed_special="all")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = GptOssConfig(**sizes, head_dim=16, num_hidden_layers=1, num_local_experts=4, vocab_size=200016)
    model = GptOssForCausalLM(config)
    embedding = model.model.embed_tokens.weight.normal_()
    model.lm_head.weight[script[1:]] = embedding[script[:-1]]
    model.bfloat16().save_pretrained(checkpoint)
    with Server(
        PROGRAM, checkpoint, "--device", "emulator", "--name", "m", "--context", "128", "--batch", "2"
    ) as server:
        ask = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none").chat.completions.create
        messages = [{"role": "user", "content": "2 + 2?"}]
        whole = ask(model="m", messages=messages, temperature=0, reasoning_effort="low", n=2)
        assert [(one.message.content, one.finish_reason) for one in whole.choices] == [("It is 4.", "stop")] * 2
        chunks = ask(model="m", messages=messages, temperature=0, stream=True, stop=" 4")
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "It is"
