"""The many ways in which people write norms, RoPE, masks, attention and pooling. It runs as the group modules does."""

import math
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from harness import Group, Trial
from modules import (
    ANY_BATCH,
    ANY_LENGTH,
    ANY_SIZE,
    HEADS,
    SIZES,
    STATIC,
    VOCABULARY,
    WIDTH,
    GptBlock,
    SentenceEncoder,
    expect_module,
    expect_nodes,
    expect_stages,
    hidden_states,
    llama_config,
    padded_ids,
    padding_mask,
    rows,
    token_ids,
)
from with_torch import Formula, Inputs, prepare, values

GROUP = Group(prepare)
case = GROUP.case

AUTOMATIC = torch.export.Dim.AUTO
HEAD = WIDTH // HEADS
ANGLES = torch.arange(64)[:, None] * 1e4 ** -(torch.arange(0, HEAD, 2) / HEAD)


def parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape))


def masked_states(batch: int, length: int) -> Inputs:
    return values(batch, length, WIDTH), padding_mask(batch, length)


class Attending(nn.Module):
    """`attend` takes queries, keys and values as [batch, heads, length, head], and then any other inputs."""

    def __init__(self, attend: Callable[..., Tensor], **parts: nn.Module | nn.Parameter) -> None:
        super().__init__()
        self.qkv, self.proj, self.attend = (
            nn.Linear(WIDTH, 3 * WIDTH),
            nn.Linear(WIDTH, WIDTH),
            Formula(attend, **parts),
        )

    def forward(self, x: Tensor, *others: Tensor) -> Tensor:
        heads = self.qkv(x).unflatten(-1, (3, HEADS, HEAD)).permute(2, 0, 3, 1, 4)
        return self.proj(self.attend(*heads.unbind(0), *others).transpose(1, 2).flatten(2))


def expect_rope(trial: Trial, rotate: Callable[[Tensor, Tensor], Tensor], table: Tensor = ANGLES) -> None:
    """It becomes a part of the attention's stage. `rotate` takes heads, and the table's rows for their positions."""

    def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        own = table.to(query.device)[: query.shape[2]]
        return functional.scaled_dot_product_attention(rotate(query, own), rotate(key, own), value, is_causal=True)

    expect_module(trial, Attending(attend), hidden_states, ANY_SIZE)
    expect_stages(trial, 3)


def distances(like: Tensor) -> Tensor:
    places = torch.arange(like.shape[-2], device=like.device)
    return places[:, None] - places


def hidden_state_of(model: Any) -> nn.Module:
    class Encoder(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
            return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]

    return Encoder()


# Norms


@case
def rms_norms(trial: Trial) -> None:
    gain = parameter(WIDTH)
    spellings: list[Callable[[Tensor], Tensor]] = [
        lambda x: gain * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)),
        lambda x: x * gain / torch.sqrt((x * x).sum(-1, keepdim=True) / WIDTH + 0.5),
        lambda x: (1 + gain) * x * (x.square().mean(-1, keepdim=True) + 1e-3) ** -0.5,
        lambda x: functional.normalize(x, dim=-1) * WIDTH**0.5 * gain,
    ]
    expect_module(trial, Formula(lambda x: tuple(one(x) for one in spellings), gain=gain), hidden_states, ANY_SIZE)
    expect_nodes(trial, rms_norm=4, elementwise=0)


@case
def layer_norms(trial: Trial) -> None:
    gain, bias = parameter(WIDTH), parameter(WIDTH)

    def both(x: Tensor) -> tuple[Tensor, ...]:
        centred = x - x.mean(-1, keepdim=True)
        by_variance = (x - x.mean(-1, keepdim=True)) / torch.sqrt(x.var(-1, unbiased=False, keepdim=True) + 0.1)
        return gain * centred * (centred.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt() + bias, by_variance

    expect_module(trial, Formula(both, gain=gain, bias=bias), hidden_states, ANY_SIZE)
    expect_nodes(trial, layer_norm=2, mean=0)


@case
def nearly_norms(trial: Trial) -> None:
    """None of these is one."""

    def others(x: Tensor) -> tuple[Tensor, ...]:
        mean = x.pow(2).mean(-1, keepdim=True)
        return x / (mean.sqrt() + 0.5), x / (mean + 0.1), x / (x.std(-1, keepdim=True) + 0.3), x.abs() * mean.rsqrt()

    expect_module(trial, Formula(others), hidden_states, ANY_SIZE)
    expect_nodes(trial, rms_norm=0, layer_norm=0)


@case
def group_norm(trial: Trial) -> None:
    expect_module(trial, nn.Sequential(nn.Linear(WIDTH, 96), nn.GroupNorm(4, 96), nn.PReLU()), rows, ANY_BATCH)


# RoPE


@case
def rope_by_halves(trial: Trial) -> None:
    def rotate(x: Tensor, angles: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return torch.cat(
            [first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()], -1
        )

    expect_rope(trial, rotate)


@case
def rope_by_pairs(trial: Trial) -> None:
    def rotate(x: Tensor, angles: Tensor) -> Tensor:
        angles = angles.repeat_interleave(2, -1)
        return x * angles.cos() + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * angles.sin()

    expect_rope(trial, rotate)


@case
def rope_in_complex_numbers(trial: Trial) -> None:
    def rotate(x: Tensor, turns: Tensor) -> Tensor:
        pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
        return torch.view_as_real(pairs * turns).flatten(3)

    expect_rope(trial, rotate, torch.polar(torch.ones_like(ANGLES), ANGLES))


@case
def rope_in_place(trial: Trial) -> None:
    def rotate(x: Tensor) -> Tensor:
        angles, result = ANGLES.to(x.device)[: x.shape[2]], torch.zeros_like(x)
        result[..., ::2] = x[..., ::2] * angles.cos() - x[..., 1::2] * angles.sin()
        result[..., 1::2] = x[..., ::2] * angles.sin() + x[..., 1::2] * angles.cos()
        return result

    module = Attending(lambda q, k, v: functional.scaled_dot_product_attention(rotate(q), rotate(k), v))
    expect_module(trial, module, hidden_states, STATIC)


@case
def rope_at_given_positions(trial: Trial) -> None:
    def draw(batch: int, length: int) -> Inputs:
        return dict(padded_ids(batch, length), position_ids=torch.arange(length)[None] + 3000)

    expect_module(trial, transformers.LlamaModel(llama_config()), draw, ANY_LENGTH, AUTOMATIC)


@case
def timestep_embedding(trial: Trial) -> None:
    def embed(steps: Tensor) -> Tensor:
        angles = steps[:, None].float() * torch.exp(-math.log(1e4) * torch.arange(64, device=steps.device) / 64)
        return mlp(torch.cat([angles.cos(), angles.sin()], -1))

    mlp = nn.Linear(WIDTH, 32)
    expect_module(trial, Formula(embed, mlp=mlp), lambda batch, _: (torch.randint(1000, (batch,)),), ANY_BATCH)


# Attention


@case
def attention_by_einsum(trial: Trial) -> None:
    def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        scores = torch.einsum("bhid,bhjd->bhij", q * HEAD**-0.5, k).masked_fill(mask[:, None, None] == 0, -1e9)
        return torch.einsum("bhij,bhjd->bhid", scores.softmax(-1), v)

    expect_module(trial, Attending(attend), masked_states, ANY_SIZE)
    expect_stages(trial, 3)


@case
def attention_with_alibi_and_a_cap(trial: Trial) -> None:
    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        slopes = 0.5 ** torch.arange(1, HEADS + 1, device=q.device)[:, None, None]
        scores = 3 * torch.tanh(q @ k.mT / HEAD**0.5 / 3) - slopes * distances(q).abs()
        return scores.softmax(-1) @ v

    expect_module(trial, Attending(attend), hidden_states, ANY_SIZE)
    expect_stages(trial, 3)


@case
def attention_in_a_window(trial: Trial) -> None:
    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v, (distances(q) >= 0) & (distances(q) < 5))

    expect_module(trial, Attending(attend), hidden_states, ANY_SIZE)


@case
def attention_within_segments(trial: Trial) -> None:
    def attend(q: Tensor, k: Tensor, v: Tensor, segments: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v, segments[:, None, :, None] == segments[:, None, None])

    expect_module(trial, Attending(attend), masked_states, ANY_SIZE)


@case
def attention_with_a_square_mask(trial: Trial) -> None:
    """Some queries see no key."""

    def draw(batch: int, length: int) -> Inputs:
        return values(batch, length, WIDTH), torch.rand(batch, 1, length, length) < 0.15

    expect_module(trial, Attending(functional.scaled_dot_product_attention), draw, ANY_SIZE)


@case
def attention_with_left_padding(trial: Trial) -> None:
    """The lowest number hides a padding token's whole row, which then attends to later tokens too."""

    def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        sees = (distances(q) >= 0) & (mask[:, None, None] == 0)
        return (q @ k.mT / 6 + torch.where(sees, 0, torch.finfo(q.dtype).min)).softmax(-1) @ v

    expect_module(trial, Attending(attend), masked_states, ANY_SIZE)


@case
def attention_with_a_learned_bias(trial: Trial) -> None:
    bias = parameter(HEADS, 16, 16)
    module = Attending(lambda q, k, v: (q @ k.mT / 6 + 4 * bias).softmax(-1) @ v, bias=bias)
    expect_module(trial, module, hidden_states, ANY_BATCH)
    expect_nodes(trial, attention=1)


@case
def attention_with_odd_heads(trial: Trial) -> None:
    module = Attending(lambda q, k, v: functional.scaled_dot_product_attention(q[..., :12], k[..., :12], v))
    expect_module(trial, module, hidden_states, ANY_LENGTH)


@case
def attention_of_given_heads(trial: Trial) -> None:
    module = Formula(functional.scaled_dot_product_attention)
    expect_module(trial, module, lambda batch, length: tuple(values(batch, 3, length, 24) for _ in "qkv"), ANY_SIZE)


@case
def linear_attention(trial: Trial) -> None:
    module = Attending(lambda q, k, v: q.softmax(-1) @ (k.softmax(-2).mT @ v))
    expect_module(trial, module, hidden_states, ANY_SIZE)


@case
def cross_attention(trial: Trial) -> None:
    layer = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
    module = Formula(lambda x, memory: layer(x, memory, memory, need_weights=False)[0], layer=layer)
    expect_module(trial, module, lambda batch, _: (values(batch, 16, WIDTH), values(batch, 9, WIDTH)), ANY_BATCH)


@case
def encoder_with_the_sequence_first(trial: Trial) -> None:
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 256, norm_first=True)
    module = Formula(lambda x, mask: layer(x, src_key_padding_mask=mask), layer=layer)
    expect_module(trial, module, lambda b, n: (values(n, b, WIDTH), padding_mask(b, n) == 0), ANY_SIZE, AUTOMATIC)


@case
def multihead_attention(trial: Trial) -> None:
    """By default it is written out, with the batch folded into the heads."""
    layer = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
    module = Formula(lambda x, mask: layer(x, x, x, attn_mask=mask)[0], layer=layer)
    expect_module(trial, module, lambda b, n: (values(b, n, WIDTH), torch.ones(n, n).triu(1).bool()), STATIC)
    expect_nodes(trial, attention=1)


@case
def static_gpt_block(trial: Trial) -> None:
    expect_module(trial, GptBlock(written_out=True), hidden_states, STATIC)
    expect_nodes(trial, attention=1, at_position=0)


# Pooling


@case
def poolings(trial: Trial) -> None:
    def pool(x: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        last = x[torch.arange(x.shape[0], device=x.device), mask.sum(1) - 1]
        largest = x.masked_fill(~mask.bool()[..., None], -math.inf).max(1).values
        return x[:, 0], x[:, -1], x.mean(1), x.sum(1) / x.shape[1], x.amin(1), x.std(1), last, largest, x.cumsum(1)

    expect_module(trial, Formula(pool), masked_states, ((2, 16), (3, 41)))


@case
def pooling_layers(trial: Trial) -> None:
    layers = nn.AdaptiveAvgPool1d(1), nn.AdaptiveMaxPool1d(1)
    expect_module(trial, Formula(lambda x: tuple(layer(x.mT) for layer in layers)), hidden_states, ANY_SIZE)


@case
def pooling_in_one_window(trial: Trial) -> None:
    pools = functional.avg_pool1d, functional.max_pool1d
    expect_module(trial, Formula(lambda x: tuple(pool(x.mT, x.shape[1]) for pool in pools)), hidden_states, ANY_BATCH)


@case
def instance_norms(trial: Trial) -> None:
    own, running = nn.InstanceNorm1d(WIDTH, affine=True), nn.InstanceNorm1d(WIDTH, track_running_stats=True)
    running.running_mean, running.running_var = values(WIDTH), torch.rand(WIDTH) + 0.25
    module = Formula(lambda x: (own(x.mT), running(x.mT), *torch.std_mean(x, 1)), own=own, running=running)
    expect_module(trial, module, hidden_states, ANY_SIZE, AUTOMATIC)


@case
def attention_pooling(trial: Trial) -> None:
    score, head = nn.Linear(WIDTH, 1), nn.Linear(WIDTH, 3)
    module = Formula(lambda x: head((score(x).softmax(1) * x).sum(1)), score=score, head=head)
    expect_module(trial, module, hidden_states, ANY_SIZE)


@case
def squeeze_and_excite(trial: Trial) -> None:
    gate = nn.Sequential(nn.Linear(WIDTH, 16), nn.ReLU(), nn.Linear(16, WIDTH), nn.Sigmoid())
    module = Formula(lambda x: x * gate(x.mean(-1))[..., None], gate=gate)
    expect_module(trial, module, lambda batch, length: (values(batch, WIDTH, length),), ANY_SIZE)


@case
def static_sentence_embeddings(trial: Trial) -> None:
    expect_module(trial, SentenceEncoder(), padded_ids, STATIC)
    expect_nodes(trial, attention=2)


# Matmuls and tables


@case
def mixer_block(trial: Trial) -> None:
    across, within = nn.Linear(16, 16), nn.Linear(WIDTH, WIDTH)
    module = Formula(lambda x: within(x + across(x.mT).mT.relu()), across=across, within=within)
    expect_module(trial, module, hidden_states, ANY_BATCH)


@case
def batched_matmuls(trial: Trial) -> None:
    weight = parameter(3, 20, 11)
    module = Formula(lambda a, b: (a @ b, a @ weight, a[:, 0] @ weight[0]), weight=weight)
    expect_module(trial, module, lambda batch, _: (values(batch, 3, 19, 20), values(batch, 1, 20, 9)), ANY_BATCH)


@case
def weights_for_each_head(trial: Trial) -> None:
    weight = parameter(HEADS, HEAD, 24)
    module = Formula(lambda x: torch.einsum("blhd,hde->blhe", x.unflatten(-1, (HEADS, HEAD)), weight), weight=weight)
    expect_module(trial, module, hidden_states, ANY_SIZE)


@case
def features_of_a_row(trial: Trial) -> None:
    table, head = nn.Embedding(60, 12), nn.Linear(5 * 12, 8)

    def predict(ids: Tensor) -> tuple[Tensor, ...]:
        found = table(ids + 12 * torch.arange(5, device=ids.device))
        return head(found.flatten(1)), functional.one_hot(ids % 7, 7).float(), ids // 5, table.weight[ids[:, 0] - 6]

    expect_module(trial, Formula(predict, table=table, head=head), lambda b, _: (torch.randint(12, (b, 5)),), ANY_BATCH)


@case
def pairs_of_features(trial: Trial) -> None:
    """As recommenders have them."""
    bilinear = nn.Bilinear(16, 32, 5)

    def interact(x: Tensor) -> tuple[Tensor, ...]:
        features = x.view(-1, 8, 16)
        products, (row, column) = features @ features.mT, torch.tril_indices(8, 8, -1)
        return products[:, row, column], products[:, row - 8, -1 - column], bilinear(x[:, :16], x[:, 16:48])

    expect_module(trial, Formula(interact, bilinear=bilinear), rows, ANY_BATCH)


@case
def recurrent_cells(trial: Trial) -> None:
    cells = {"gru": nn.GRUCell(WIDTH, 32), "lstm": nn.LSTMCell(WIDTH, 32), "plain": nn.RNNCell(WIDTH, 32)}

    def step(x: Tensor) -> tuple[Tensor, ...]:
        state = x[:, :32]
        return cells["gru"](x, state), *cells["lstm"](x, (state, x[:, 32:64])), cells["plain"](x, state)

    expect_module(trial, Formula(step, **cells), rows, ANY_BATCH)


@case
def roundings(trial: Trial) -> None:
    """Quarters, so that many lie halfway."""
    module = Formula(lambda x: (x.round(), x.round(decimals=1) - x, x.fmod(0.75), x.sinh(), x.cosh()))
    expect_module(trial, module, lambda batch, _: ((values(batch, WIDTH) * 4).round() / 4,), ANY_BATCH)


@case
def rearrangements(trial: Trial) -> None:
    def rearrange(x: Tensor) -> tuple[Tensor, ...]:
        grid = x.view(-1, 8, 16)
        picked = x.log_softmax(-1).gather(-1, x.argmax(-1, keepdim=True))
        return x.flip(-1), x.roll(3, -1), functional.pad(grid, (1, 2, -1, 0), value=2), grid.repeat(1, 2, 1), picked

    expect_module(trial, Formula(rearrange), rows, ANY_BATCH)


# Whole models


@case
def llama_with_padding(trial: Trial) -> None:
    expect_module(trial, hidden_state_of(transformers.LlamaModel(llama_config())), padded_ids, STATIC)


@case
def qwen3_written_out(trial: Trial) -> None:
    keys = {"num_key_value_heads": 2, "head_dim": HEAD, "vocab_size": VOCABULARY, "use_cache": False}
    config = transformers.Qwen3Config(**SIZES, **keys, attn_implementation="eager")
    expect_module(trial, transformers.Qwen3Model(config), token_ids, ANY_LENGTH, AUTOMATIC)
    expect_nodes(trial, attention=2, rms_norm=9)


@case
def gpt2_model(trial: Trial) -> None:
    config = transformers.GPT2Config(n_embd=WIDTH, n_layer=2, n_head=HEADS, vocab_size=VOCABULARY, use_cache=False)
    expect_module(trial, hidden_state_of(transformers.GPT2LMHeadModel(config)), padded_ids, ANY_SIZE)


@case
def roberta_classifier(trial: Trial) -> None:
    """Its positions are a cumsum of the ids that are no padding."""
    config = transformers.RobertaConfig(**SIZES, vocab_size=VOCABULARY, num_labels=40, attn_implementation="eager")
    expect_module(trial, hidden_state_of(transformers.RobertaForSequenceClassification(config)), padded_ids, ANY_SIZE)


@case
def t5_encoder(trial: Trial) -> None:
    config = transformers.T5Config(
        vocab_size=VOCABULARY, d_model=WIDTH, d_kv=8, d_ff=256, num_layers=1, num_heads=HEADS
    )
    expect_module(trial, hidden_state_of(transformers.T5EncoderModel(config)), padded_ids, ANY_SIZE)
