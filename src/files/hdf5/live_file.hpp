#pragma once

#include "files/hdf5/library.hpp"
#include "files/output_file.hpp"

namespace framecast::files::hdf5 {

/// An HDF5 file that any reader can open while it grows, and after this process is killed.
///
/// In its single-writer mode, the library orders its writes so that the file is sound at every moment. But it
/// marks the file as open, and states its length only at the end, so ordinary readers refuse it. This keeps
/// the superblock as `h5clear --status --increment` would leave it.
class LiveFile : Immovable {
 public:
  /// As for `OutputFile`.
  LiveFile(const std::string& path, bool replace);

  [[nodiscard]] const std::string& path() const { return output_.path(); }

  /// Empties it, even if it has been created before. All of its objects must have been closed.
  hid_t create();
  /// From now on, its datasets may only grow.
  void go_live();
  /// Call it before so many bytes are written. A full disk shows here, where the library is not harmed by it.
  void reserve(std::size_t bytes);
  /// All of its objects must have been closed. Waits for the disk.
  void close();

 private:
  void state_length(std::uint64_t bytes);

  OutputFile output_;
  Id file_;
  std::uint64_t length_ = 0;  // With the room that is reserved.
};

}  // namespace framecast::files::hdf5
