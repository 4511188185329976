#pragma once

#include <optional>
#include <string>

#include "engine/basics.hpp"
#include "engine/fd.hpp"
#include "framecast/core/error.hpp"

namespace framecast::pipeline {

/// A file or a pipe to read. Only its constructor's errors name it: pass others through `about`.
/// A signal makes a blocked read throw.
class InputFile {
 public:
  /// "-" is standard input.
  explicit InputFile(const std::string& path);

  [[nodiscard]] const std::string& name() const { return name_; }
  /// Absent for a pipe, which cannot `seek` or `read_at`.
  [[nodiscard]] std::optional<std::size_t> size() const { return size_; }
  [[nodiscard]] Error about(const Error& error) const;

  /// Up to `bytes` of what comes next, which stay unread.
  std::string_view peek(std::size_t bytes);
  /// Waits for at least one byte. Returns zero at the end.
  std::size_t read_some(Bytes bytes);
  /// Returns less than was asked for only at the end.
  std::size_t fill(Bytes bytes);
  void read_at(std::size_t offset, Bytes bytes) const;
  void seek(std::size_t offset);

 private:
  std::string name_;
  engine::Fd file_;
  std::optional<std::size_t> size_;
  std::string peeked_;
};

}  // namespace framecast::pipeline
