"""A small checkpoint that says what a test needs. Each token of a script has the next as its likeliest follower, and
the prompt's last token, a cue, chooses the script. Every other logit is that of a random model."""

import json
from pathlib import Path

import torch
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import Qwen3Config, Qwen3ForCausalLM
from transformers.convert_slow_tokenizer import bytes_to_unicode

CONTEXT = 512
VOCABULARY = 320  # a few more than the tokenizer has
START, END = "<|start|>", "<|end|>"
SCRIPTS = {
    # Characters that span tokens, and tokens that end one character and begin the next.
    "<greet>": [b"Gr", b"\xc3\xbc\xc3", b"\x9fe", b" \xf0\x9f", b"\x8c\x8d \xe4", b"\xb8\x96 ST", b"OP", b" bye", END],
    "<ponder>": ["<think>", b"\nHm", b", yes.\n", "</think>", b"\n\nIt", b" is 4.", END],
    "<call>": [b"Wait.\n<tool", b'_call>\n{"name": "weather", "argu', b'ments": {"city": "K\xc3', b'\xb6ln"}}\n</to']
    + [b"ol_call>\n", b'<tool_call>{"name": "time", "arguments": {}}</tool_call>', END],
    "<drone>": [b" la", b" li", b" la"],
}
GREETING = "Grüße 🌍 世 STOP bye"
TEMPLATE = """\
{% if tools %}Answer with <tool_call> for {{ tools | tojson }}
{% endif %}
{% for message in messages %}
{% if message.role not in ["system", "user", "assistant", "tool"] %}{{ raise_exception("unknown role") }}{% endif %}
{{ bos_token + message.role }}:{% generation %}{{ message.content.split("</think>")[-1] }}{% endgeneration %}
{% for call in message.tool_calls %}{{ call.function.name }}({{ call.function.arguments.city }}){% endfor %}
{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}{{ bos_token }}assistant:{{ cue | default("<greet>") }}{% endif %}"""


def _spelled(piece: bytes | str) -> str:
    return piece if isinstance(piece, str) else "".join(map(bytes_to_unicode().get, piece))


def write(folder: Path) -> None:
    pieces = [bytes([byte]) for byte in range(256)]
    pieces += dict.fromkeys(piece for script in SCRIPTS.values() for piece in script if isinstance(piece, bytes))
    tokenizer = Tokenizer(models.BPE({_spelled(piece): token for token, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens([START, END])
    tokenizer.add_tokens([AddedToken(word, normalized=False) for word in ("<think>", "</think>", *SCRIPTS)])
    start, end = tokenizer.token_to_id(START), tokenizer.token_to_id(END)
    tokenizer.post_processor = processors.TemplateProcessing(single=f"{START} $A", special_tokens=[(START, start)])

    torch.manual_seed(0)
    shape = {"hidden_size": 64, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = Qwen3Config(
        **shape, head_dim=16, num_hidden_layers=1, vocab_size=VOCABULARY, max_position_embeddings=CONTEXT
    )
    config.update({"eos_token_id": end, "bos_token_id": start, "initializer_range": 0.08})
    model = Qwen3ForCausalLM(config).requires_grad_(False)
    embedding, head = model.model.embed_tokens.weight.normal_(), model.lm_head.weight
    head[end] = 0
    for cue, script in SCRIPTS.items():
        tokens = [tokenizer.token_to_id(_spelled(piece)) for piece in (cue, *script)]
        for token, follower in zip(tokens, tokens[1:], strict=False):
            head[follower] += 0.3 * embedding[token]
    model.bfloat16().save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "TokenizersBackend", "bos_token": START, "eos_token": END, "pad_token": END}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": TEMPLATE}))
