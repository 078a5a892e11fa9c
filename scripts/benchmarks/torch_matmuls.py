"""Random matrices in bfloat16, FP8 or INT4, and PyTorch's own matmul for each. Matrices are [outputs, inputs]."""
import torch
import torch.nn.functional as F
from torch import Tensor

Weights = dict[str, Tensor]

E4M3_MAX = 448.0
INT4_GROUP = 128
INT4_INNER_TILES = 8  # the layout with the widest loads
INT4_DEVIATION = 4.61  # of 16 equally likely codes


def unit_gain(*shape: int) -> Tensor:
    return torch.empty(shape, device="cuda", dtype=torch.bfloat16).normal_(std=shape[-1] ** -0.5)


def round_to_fp8(values: Tensor, by_row: bool) -> tuple[Tensor, Tensor]:
    """Returns the codes and their float32 scales: one for each row, or one for all."""
    peaks = values.abs().amax(-1) if by_row else values.abs().amax()
    scales = peaks.float().clamp(min=1e-12) / E4M3_MAX
    codes = (values.float() / scales[..., None]).clamp(-E4M3_MAX, E4M3_MAX)
    return codes.to(torch.float8_e4m3fn), scales


def random_matrix(name: str, quantize: str, *shape: int) -> Weights:
    """With three dimensions, a matrix for each expert. An empty `quantize` is bfloat16."""
    is_grouped = len(shape) == 3
    if not quantize:
        return {name: unit_gain(*shape)}
    if quantize == "fp8":
        # One scale for the tensor takes cuBLASLt's kernels. The grouped matmul knows only scales by row.
        codes, scales = round_to_fp8(unit_gain(*shape), by_row=is_grouped)
    elif quantize == "int4" and not is_grouped:
        codes, scales = random_int4(*shape)
    else:
        raise NotImplementedError(f"PyTorch has no {'grouped ' if is_grouped else ''}{quantize} matmul for Hopper")
    return {name: codes, f"{name}_scales": scales}


def random_int4(outputs: int, inputs: int) -> tuple[Tensor, Tensor]:
    """A weight is (code - 8) x scale + offset, and each group's scale lies beside its offset."""
    pairs = torch.randint(256, (outputs, inputs // 2), device="cuda", dtype=torch.uint8)
    scales = torch.full((inputs // INT4_GROUP, outputs), inputs**-0.5 / INT4_DEVIATION, device="cuda")
    return torch._convert_weight_to_int4pack(pairs, INT4_INNER_TILES), torch.stack((scales, scales / 2), -1).bfloat16()


def project(inputs: Tensor, weights: Weights, name: str) -> Tensor:
    matrix, bias = weights[name], weights.get(f"{name}_bias")
    if matrix.dtype == torch.bfloat16:
        return F.linear(inputs, matrix, bias)
    scales = weights[f"{name}_scales"]
    if matrix.dtype == torch.float8_e4m3fn:
        codes, scale = round_to_fp8(inputs, by_row=False)
        outputs = torch._scaled_mm(codes, matrix.T, scale, scales, out_dtype=inputs.dtype, use_fast_accum=True)
    else:
        outputs = torch._weight_int4pack_mm(inputs.contiguous(), matrix, INT4_GROUP, scales)
    return outputs if bias is None else outputs + bias


def project_by_expert(inputs: Tensor, weights: Weights, name: str, ends: Tensor) -> Tensor:
    """The rows of `inputs` are sorted by expert, and `ends` says where each expert's rows end."""
    matrices = weights[name].mT
    if matrices.dtype == torch.bfloat16:
        return torch._grouped_mm(inputs, matrices, ends)
    codes, scales = round_to_fp8(inputs, by_row=True)
    return torch._scaled_grouped_mm(
        codes, matrices, scales, weights[f"{name}_scales"], ends, out_dtype=inputs.dtype, use_fast_accum=True
    )
