#include "profiler/trace/compressed_stream.h"

#include <zstd.h>

#include "core/support/error.h"

namespace megaloom::trace {

Compressor::Compressor(std::string& output) : output_(output), context_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
  ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_checksumFlag, 1);
}

void Compressor::feed(std::span<const std::byte> bytes, bool last) {
  ZSTD_inBuffer in = {bytes.data(), bytes.size(), 0};
  for (std::size_t pending = 1; in.pos < in.size || (last && pending != 0);) {
    const std::size_t written = output_.size();
    output_.resize(written + ZSTD_CStreamOutSize());
    ZSTD_outBuffer out = {output_.data(), output_.size(), written};
    pending = ZSTD_compressStream2(context_.get(), &out, &in, last ? ZSTD_e_end : ZSTD_e_continue);
    if (ZSTD_isError(pending) != 0) throw Bug("zstd failed: {}", ZSTD_getErrorName(pending));
    output_.resize(out.pos);
  }
}

Decompressor::Decompressor(std::istream& input, std::string file)
    : input_(input), file_(std::move(file)), context_(ZSTD_createDCtx(), ZSTD_freeDCtx) {}

void Decompressor::read(std::span<std::byte> bytes) {
  if (pull(bytes) != bytes.size()) damaged("it holds less than its header says");
}

void Decompressor::finish() {
  std::byte extra{};
  if (pull({&extra, 1}) != 0) damaged("it holds more than its header says");
}

void Decompressor::damaged(const std::string& how) const {
  throw InputError("{}: the trace is corrupt ({}); copy or record it again", file_, how);
}

std::size_t Decompressor::pull(std::span<std::byte> bytes) {
  ZSTD_outBuffer out = {bytes.data(), bytes.size(), 0};
  while (!ended_ && out.pos < out.size) {
    if (consumed_ == buffer_.size()) {
      buffer_.resize(ZSTD_DStreamInSize());
      buffer_.resize(input_.read(buffer_.data(), std::ssize(buffer_)).gcount());
      consumed_ = 0;
    }
    ZSTD_inBuffer in = {buffer_.data(), buffer_.size(), consumed_};
    const std::size_t before = out.pos;
    const std::size_t result = ZSTD_decompressStream(context_.get(), &out, &in);
    if (ZSTD_isError(result) != 0) damaged(ZSTD_getErrorName(result));
    consumed_ = in.pos;
    ended_ = result == 0;
    if (!ended_ && buffer_.empty() && out.pos == before)
      throw InputError("{}: the trace is cut off; copy it again", file_);
  }
  return out.pos;
}

}  // namespace megaloom::trace
