#pragma once

#include "framecast/publisher.hpp"
#include "framecast/subscriber.hpp"

namespace framecast {

/// The layout of frames that are made of named arrays, such as an image, a mask and a list of peaks. Its
/// members throw for a name that it lacks, or a size that no such frame has. Thread-safe.
class NamedParts {
 public:
  /// One array of a frame.
  struct Part {
    std::string name{};  ///< Letters, digits and '_'.
    std::vector<std::size_t> shape{};
    DType dtype = DType::u8;
    /// Its first axis may be shorter in each frame. A frame's size tells by how much, so only one part can
    /// vary.
    bool varies = false;

    bool operator==(const Part&) const = default;
  };

  /// One part of one frame, packed, and valid while that is held.
  struct View {
    const void* data;
    std::vector<std::size_t> shape;
    DType dtype;
    std::size_t bytes;

    /// `data`, as elements of type `T`.
    template <class T>
    [[nodiscard]] const T* as() const {
      return static_cast<const T*>(data);
    }
  };

  /// Throws, with the cause, if the parts cannot make a frame.
  explicit NamedParts(std::vector<Part> parts);
  /// Reads the layout from a stream's description. Throws if it has none.
  static NamedParts of(const Description& description);

  /// The parts, as they were given.
  [[nodiscard]] const std::vector<Part>& all() const { return parts_; }
  /// The options, for a publisher of such frames.
  [[nodiscard]] PublisherOptions describe(PublisherOptions options = {}) const;
  /// For `FrameOptions::bytes`: the size of a frame whose varying part has so many rows.
  [[nodiscard]] std::size_t frame_bytes(std::size_t rows) const;

  /// Where a part starts in its frame: a multiple of 128.
  [[nodiscard]] std::size_t offset(std::string_view name) const;
  /// A part's shape in a frame of that size.
  [[nodiscard]] std::vector<std::size_t> shape(std::string_view name, std::size_t frame_bytes) const;
  /// One part of a frame, with no copy.
  [[nodiscard]] View in(const Frame& frame, std::string_view name) const;
  /// Where to write one part of a slot.
  template <class T>
  [[nodiscard]] T* in(const Slot& slot, std::string_view name) const {
    return reinterpret_cast<T*>(slot.as<std::byte>() + offset(name));
  }

 private:
  [[nodiscard]] std::size_t place_of(std::string_view name) const;

  std::vector<Part> parts_;
  std::vector<std::size_t> offsets_;
  std::size_t fixed_bytes_ = 0;  // Up to the part that varies, which lies last.
  std::size_t row_bytes_ = 0;    // Of that part.
  std::size_t most_rows_ = 0;
};

}  // namespace framecast
