#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/basics.hpp"
#include "engine/fd.hpp"
#include "framecast/core/error.hpp"

namespace framecast::files {

/// A file or a pipe to read, or what one holds in packed form. Only its constructor's errors name it: pass
/// others through `about`. A signal makes a blocked read throw.
class InputFile {
 public:
  /// Gives the content of a packed file.
  class Decoder : Immovable {
   public:
    virtual ~Decoder() = default;
    virtual std::size_t read_some(Bytes bytes) = 0;
    virtual void restart() = 0;
  };

  /// "-" is standard input.
  explicit InputFile(const std::string& path);
  InputFile(std::string name, std::unique_ptr<Decoder> decoder, bool seekable)
      : name_(std::move(name)), decoder_(std::move(decoder)), seekable_(seekable) {}

  [[nodiscard]] const std::string& name() const { return name_; }
  /// False for a pipe.
  [[nodiscard]] bool seekable() const { return seekable_; }
  [[nodiscard]] bool packed() const { return decoder_ != nullptr; }
  /// Absent for a pipe, and for a packed file until `measure`.
  [[nodiscard]] std::optional<std::size_t> size() const { return size_; }
  [[nodiscard]] std::size_t position() const { return position_; }
  [[nodiscard]] Error about(const Error& error) const { return about(name_, error); }
  static Error about(const std::string& name, const Error& error);

  /// Up to `bytes` of what comes next, which stay unread.
  std::string_view peek(std::size_t bytes);
  /// Waits for at least one byte. Returns zero at the end.
  std::size_t read_some(Bytes bytes);
  /// Returns less than was asked for only at the end.
  std::size_t fill(Bytes bytes);
  /// Reads and discards. Returns less than was asked for only at the end.
  std::size_t skip(std::size_t bytes);

  /// Gives the size. A packed file is read through for that, which also checks it.
  std::optional<std::size_t> measure();
  /// It must be seekable. A packed file is read again from its start.
  void seek(std::size_t offset);
  /// Makes a seekable file fit for `read_at`: a packed one is unpacked into $TMPDIR.
  void allow_random_access();
  void read_at(std::size_t offset, Bytes bytes) const;

 private:
  std::size_t read_unbuffered(Bytes bytes);

  std::string name_;
  engine::Fd file_;
  std::unique_ptr<Decoder> decoder_;
  bool seekable_ = false;
  std::optional<std::size_t> size_;
  std::size_t position_ = 0;
  std::vector<std::byte> buffer_;
  std::size_t taken_ = 0;  // Of the buffer.
};

}  // namespace framecast::files
