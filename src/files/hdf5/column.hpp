#pragma once

#include <vector>

#include "files/hdf5/filters.hpp"

namespace framecast::files::hdf5 {

/// A dataset that grows along its first axis.
class Column {
 public:
  /// With a compression, each row is a chunk, which comes compressed.
  Column(hid_t group, const char* name, Id type, const std::vector<std::size_t>& row_shape = {},
         std::optional<images::Compression> compression = {});

  [[nodiscard]] hid_t id() const { return dataset_; }
  /// The most that the file grows by, if rows of this size are added and all are written.
  [[nodiscard]] std::size_t room_for(std::size_t bytes) const {
    return waiting_.size() + bytes + chunk_bytes_;
  }

  /// A small row waits for `flush`.
  void add(ConstBytes row);
  template <class Value>
  void add_value(const Value& value) {
    add(std::as_bytes(std::span(&value, 1)));
  }
  /// For a column of `text_type`.
  void add_text(const std::string& text);
  /// Shows readers all rows so far.
  void flush();

 private:
  void append(const void* rows, std::size_t count);
  std::vector<hsize_t> extend(std::size_t count);

  Id type_;
  Id dataset_;
  std::vector<hsize_t> shape_;
  std::size_t chunk_bytes_ = 0;  // Of two chunks, or zero if each row is one.
  std::vector<std::byte> waiting_;
  std::size_t waiting_rows_ = 0;
  bool flushed_ = true;
};

}  // namespace framecast::files::hdf5
