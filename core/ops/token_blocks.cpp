#include "core/ops/token_blocks.h"

namespace megaloom {

int64_t bytes_per_worker(const Tensor& weight, int64_t block_tokens, const Target& target) {
  return weight.packed_bytes() * ceil_div(target.batch, block_tokens) / target.workers;
}

int64_t choose_block_tokens(const std::string& role, const std::vector<Tensor>& tensors, const View& weight,
                            const Target& target, KnobReader& knobs) {
  constexpr int64_t kPrefetchedBytes = int64_t{64} * 1024;  // while it waits for its inputs
  constexpr int64_t kRingBytes = int64_t{160} * 1024;
  const int whole = std::min(target.batch, kMaxNarrowBatch);
  // A decoder's weights come from memory, which would deliver them for each block.
  if (whole <= kMmaTokens || std::ranges::count(tensors, TensorKind::kCache, &Tensor::kind) > 0) return whole;
  std::vector<std::string> choices = {std::to_string(whole)};
  std::string usual = choices.front();
  for (int block = static_cast<int>(std::bit_ceil(static_cast<unsigned>(whole))) / 2; block >= kMmaTokens; block /= 2) {
    choices.insert(choices.begin(), std::to_string(block));
    // Inputs come after the hop. Where twice this block's are many, more weights are the lesser cost.
    const bool has_long_rows = 4 * block * tensors[weight.tensor].width() > kPrefetchedBytes;
    if (bytes_per_worker(tensors[weight.tensor], block, target) <= (has_long_rows ? kRingBytes : kPrefetchedBytes))
      usual = choices.front();
  }
  return std::stoll(knobs.choose(role + ".tokens", choices, usual, "tokens that a task takes"));
}

}  // namespace megaloom
