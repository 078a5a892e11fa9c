#pragma once

#include <istream>
#include <memory>
#include <span>
#include <string>

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace megaloom::trace {

/// Appends one checksummed zstd frame to a string.
class Compressor {
 public:
  explicit Compressor(std::string& output);
  void write(std::span<const std::byte> bytes) { feed(bytes, false); }
  void finish() { feed({}, true); }

 private:
  void feed(std::span<const std::byte> bytes, bool last);

  std::string& output_;
  std::shared_ptr<ZSTD_CCtx_s> context_;
};

/// Reads such a frame piece by piece. A cut-off or damaged one is refused in a line that names the file.
class Decompressor {
 public:
  Decompressor(std::istream& input, std::string file);
  void read(std::span<std::byte> bytes);
  /// Requires that the frame ends here, with the right checksum.
  void finish();

  [[noreturn]] void damaged(const std::string& how) const;

 private:
  /// Returns how many bytes it produced, which is fewer only at the frame's end.
  std::size_t pull(std::span<std::byte> bytes);

  std::istream& input_;
  std::string file_;
  std::shared_ptr<ZSTD_DCtx_s> context_;
  std::string buffer_;
  std::size_t consumed_ = 0;
  bool ended_ = false;
};

}  // namespace megaloom::trace
