#include "files/hdf5/dataset_reader.hpp"

#include <fmt/format.h>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "files/hdf5/dataset_choice.hpp"
#include "files/hdf5/storage_check.hpp"
#include "files/npy.hpp"

namespace framecast::files::hdf5 {
namespace {

using engine::quote;

class DatasetReader final : public StackReader {
 public:
  DatasetReader(const std::string& path, const std::string& wanted,
                const std::vector<std::size_t>& frame_shape)
      : file_(open_file(path)), paths_(choose_datasets(file_, wanted)) {
    StorageCheck storage;
    for (const std::string& part : paths_) {
      const Id dataset = open_object(file_, part);
      add_part(dataset, part, frame_shape);
      storage.check(dataset, part);
    }
    if (!storage.any_data && frames > 0 && description.frame_bytes > 0)
      engine::fail(ErrorCode::invalid_argument, "nothing was ever written to {}", quote(paths_.front()));
    warning = storage.warning;
    if (paths_.size() > 1 && !paths_.back().ends_with(fmt::format("{:06}", paths_.size())))
      warning =
          fmt::format("its series ends with {}, and has only {} parts", quote(paths_.back()), paths_.size());
    type_ = type_of(description.dtype);
  }

  void read(std::uint64_t number, Bytes frame) override try {
    const auto part =
        static_cast<std::size_t>(std::ranges::upper_bound(starts_, number) - starts_.begin() - 1);
    if (part != part_) open_part(part);
    const std::uint64_t step = number - starts_[part];
    if (slab_frames_ == 1) return read_steps(step, 1, frame.data());
    if (step % slab_frames_ == 0) {
      const std::uint64_t end = part + 1 < starts_.size() ? starts_[part + 1] : frames;
      const std::size_t count = std::min(slab_frames_, end - number);
      slab_.resize(count * frame.size());
      read_steps(step, count, slab_.data());
    }
    copy_bytes(ConstBytes(slab_).subspan(step % slab_frames_ * frame.size(), frame.size()), frame.data());
  } catch (const Error& error) {
    engine::fail(error.code(), "frame {} is damaged: {}", number, error.what());
  }

 private:
  void add_part(hid_t dataset, const std::string& path, const std::vector<std::size_t>& frame_shape) {
    const std::optional<DType> dtype = dtype_of(Id(H5Dget_type(dataset)));
    std::vector<std::size_t> shape = shape_of(dataset);
    if (!dtype || shape.empty())
      engine::fail(ErrorCode::invalid_argument, "{} is not an array of numbers", quote(path));
    one_frame_ = shape == frame_shape;
    if (one_frame_) shape.insert(shape.begin(), 1);
    Description part{.shape = {shape.begin() + 1, shape.end()},
                     .dtype = *dtype,
                     .format = text_attribute(dataset, kFormatAttribute)};
    part.frame_bytes = control::extent_bytes(part);
    if (const std::string fields = text_attribute(dataset, std::string(kFieldsAttribute).c_str());
        !fields.empty())
      part.attributes.emplace(kFieldsAttribute, fields);
    if (!starts_.empty() && part != description) {
      engine::fail(ErrorCode::invalid_argument,
                   "{} has frames of {}, and the parts before it {}; choose one with --dataset", quote(path),
                   to_string(part), to_string(description));
    }
    description = part;
    starts_.push_back(frames);
    frames += shape.front();
  }

  // Frames that share chunks are read together, so that each chunk is decoded as seldom as memory allows.
  void open_part(std::size_t part) {
    constexpr std::size_t kMostSlabBytes = 512U << 20U;
    dataset_ = open_object(file_, paths_[part]);
    const std::vector<hsize_t> chunk = chunk_of(Id(H5Dget_create_plist(dataset_)));
    spanned_ = chunk.empty() || one_frame_ ? 1 : std::min<std::size_t>(chunk.front(), frames);
    slab_frames_ = std::clamp<std::size_t>(kMostSlabBytes / std::max<std::size_t>(description.frame_bytes, 1),
                                           1, spanned_);
    part_ = part;
  }

  void read_steps(std::uint64_t first, std::size_t steps, std::byte* to) {
    made_progress(spanned_ * description.frame_bytes);
    if (one_frame_) {
      checked(H5Dread(dataset_, type_, H5S_ALL, H5S_ALL, H5P_DEFAULT, to));
      return;
    }
    std::vector<hsize_t> count{steps};
    count.insert(count.end(), description.shape.begin(), description.shape.end());
    std::vector<hsize_t> start(count.size());
    start[0] = first;
    const Id stored(H5Dget_space(dataset_));
    checked(H5Sselect_hyperslab(stored, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr));
    const Id memory(H5Screate_simple(static_cast<int>(count.size()), count.data(), nullptr));
    checked(H5Dread(dataset_, type_, memory, stored, H5P_DEFAULT, to));
  }

  Id file_;
  std::vector<std::string> paths_;
  std::vector<std::uint64_t> starts_;
  bool one_frame_ = false;  // Each dataset is.
  Id type_;
  std::size_t part_ = SIZE_MAX;
  Id dataset_;
  std::size_t spanned_ = 1;  // The frames of a chunk.
  std::uint64_t slab_frames_ = 1;
  std::vector<std::byte> slab_;
};

}  // namespace

std::unique_ptr<StackReader> open_dataset(const std::string& path, const std::string& wanted,
                                          const std::vector<std::size_t>& frame_shape) try {
  start_library();
  return std::make_unique<DatasetReader>(path, wanted, frame_shape);
} catch (const LibraryError& error) {
  engine::fail(ErrorCode::invalid_argument, "it is damaged: {}; copy it again", error.what());
}

}  // namespace framecast::files::hdf5
