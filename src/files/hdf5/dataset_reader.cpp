#include "files/hdf5/dataset_reader.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <set>

#include "control/rules.hpp"
#include "engine/fail.hpp"
#include "files/hdf5/dataset_choice.hpp"
#include "files/npy.hpp"

namespace framecast::files::hdf5 {
namespace {

using engine::quote;

// A file that is being written, or whose writer was killed, opens only in the second way.
Id open_file(const std::string& path) {
  const Id access(H5Pcreate(H5P_FILE_ACCESS));
  checked(H5Pset_file_locking(access, false, true));
  try {
    return Id(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access));
  } catch (const Error& error) {
    if (std::string_view(error.what()).find("open for write") == std::string_view::npos) throw;
  }
  return Id(H5Fopen(path.c_str(), H5F_ACC_RDONLY | H5F_ACC_SWMR_READ, access));
}

template <class Get>
std::string name_from(Get get) {
  std::string name(static_cast<std::size_t>(checked(get(nullptr, 0))), '\0');
  checked(get(name.data(), name.size() + 1));
  return name;
}

std::vector<hsize_t> chunk_of(hid_t creation) {
  std::vector<hsize_t> chunk(H5S_MAX_RANK);
  const bool chunked = H5Pget_layout(creation) == H5D_CHUNKED;
  chunk.resize(chunked ? static_cast<std::size_t>(checked(H5Pget_chunk(creation, H5S_MAX_RANK, chunk.data())))
                       : 0);
  return chunk;
}

/// Finds what would make the library give fill values, or another file's bytes, with no error.
class StorageCheck {
 public:
  void check(hid_t dataset, const std::string& path, int depth_left = 4) {
    made_progress();
    const Id creation(H5Dget_create_plist(dataset));
    if (checked(H5Pget_external_count(creation)) > 0) {
      engine::fail(ErrorCode::invalid_argument,
                   "{} takes its bytes from other files, which could be any; if you trust it, copy it with "
                   "h5repack -l CONTI",
                   quote(path));
    }
    check_filters(creation, path);
    if (H5Pget_layout(creation) == H5D_VIRTUAL) return check_sources(dataset, creation, path, depth_left);
    const std::vector<std::size_t> shape = shape_of(dataset);
    if (std::ranges::count(shape, 0) > 0) return;
    const std::vector<hsize_t> chunk = chunk_of(creation);
    hsize_t written = H5Dget_storage_size(dataset) > 0 ? 1 : 0;
    double all = 1;
    for (std::size_t axis = 0; axis < chunk.size(); ++axis)
      all *= static_cast<double>(divide_up(shape.at(axis), chunk[axis]));
    if (!chunk.empty()) checked(H5Dget_num_chunks(dataset, Id(H5Dget_space(dataset)), &written));
    any_data = any_data || written > 0;
    if (static_cast<double>(written) < all)
      warning = fmt::format("only {} of the {} chunks of {} were written; the rest read as its fill value",
                            written, all, quote(path));
  }

  bool any_data = false;
  std::string warning;

 private:
  static void check_filters(hid_t creation, const std::string& path) {
    for (unsigned at = 0; std::cmp_less(at, checked(H5Pget_nfilters(creation))); ++at) {
      std::array<char, 64> name{};
      const H5Z_filter_t id = checked(
          H5Pget_filter2(creation, at, nullptr, nullptr, nullptr, name.size() - 1, name.data(), nullptr));
      if (H5Zfilter_avail(id) > 0) continue;
      engine::fail(ErrorCode::invalid_argument,
                   "{} needs the filter {} ({}), which Framecast lacks; rewrite it with h5repack -f NONE",
                   quote(path), id, quote(name.data()));
    }
  }

  // The library looks for a source by its own name, and then beside the dataset's file.
  void check_sources(hid_t dataset, hid_t creation, const std::string& path, int depth_left) {
    namespace fs = std::filesystem;
    engine::refuse_if(depth_left == 0, "its virtual datasets lead to each other in a circle, or too deeply");
    const fs::path own =
        name_from([&](char* to, std::size_t room) { return H5Fget_name(dataset, to, room); });
    std::size_t count = 0;
    checked(H5Pget_virtual_count(creation, &count));
    for (std::size_t at = 0; at < count; ++at) {
      const fs::path named = name_from(
          [&](char* to, std::size_t room) { return H5Pget_virtual_filename(creation, at, to, room); });
      const std::string inner = name_from(
          [&](char* to, std::size_t room) { return H5Pget_virtual_dsetname(creation, at, to, room); });
      const bool numbered = (named.string() + inner).find('%') != std::string::npos;  // As many as there are.
      any_data = any_data || numbered;
      if (numbered || !checked_.emplace(named == "." ? own : named, inner).second) continue;
      std::optional<Id> source;
      for (const fs::path& place :
           {named == "." ? own : own.parent_path() / named, named, own.parent_path() / named.filename()}) {
        std::error_code ignored;
        if (!source && fs::is_regular_file(place, ignored))
          source = Id::if_valid(H5Dopen2(open_file(place), inner.c_str(), H5P_DEFAULT));
      }
      if (!source) {
        engine::fail(ErrorCode::invalid_argument,
                     "{} takes frames from {} in {}, which is missing; copy that beside this file",
                     quote(path), quote(inner), quote(named.string()));
      }
      check(*source, inner, depth_left - 1);
    }
  }

  std::set<std::pair<std::string, std::string>> checked_;
};

class DatasetReader final : public StackReader {
 public:
  DatasetReader(const std::string& path, const std::string& wanted)
      : file_(open_file(path)), paths_(choose_datasets(file_, wanted)) {
    StorageCheck storage;
    for (const std::string& part : paths_) {
      const Id dataset = open_object(file_, part);
      add_part(dataset, part);
      storage.check(dataset, part);
    }
    if (!storage.any_data && frames > 0 && description.frame_bytes > 0)
      engine::fail(ErrorCode::invalid_argument, "nothing was ever written to {}", quote(paths_.front()));
    warning = storage.warning;
    type_ = type_of(description.dtype);
  }

  void read(std::uint64_t number, Bytes frame) override try {
    const auto part =
        static_cast<std::size_t>(std::ranges::upper_bound(starts_, number) - starts_.begin() - 1);
    if (part != part_) open_part(part);
    std::vector<hsize_t> count{1};
    count.insert(count.end(), description.shape.begin(), description.shape.end());
    std::vector<hsize_t> start(count.size());
    start[0] = number - starts_[part];
    const Id stored(H5Dget_space(dataset_));
    checked(H5Sselect_hyperslab(stored, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr));
    const Id memory(H5Screate_simple(static_cast<int>(count.size()), count.data(), nullptr));
    checked(H5Dread(dataset_, type_, memory, stored, H5P_DEFAULT, frame.data()));
  } catch (const Error& error) {
    engine::fail(error.code(), "frame {} is damaged: {}", number, error.what());
  }

 private:
  void add_part(hid_t dataset, const std::string& path) {
    const std::optional<DType> dtype = dtype_of(Id(H5Dget_type(dataset)));
    const std::vector<std::size_t> shape = shape_of(dataset);
    if (!dtype || shape.empty())
      engine::fail(ErrorCode::invalid_argument, "{} is not an array of numbers", quote(path));
    Description part{.shape = {shape.begin() + 1, shape.end()},
                     .dtype = *dtype,
                     .format = text_attribute(dataset, "pixel_format")};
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

  // A chunk that spans frames is decoded once, if the cache holds all those that a frame touches.
  void open_part(std::size_t part) {
    constexpr std::size_t kLeastCache = 64U << 20U;
    constexpr std::size_t kMostCache = 512U << 20U;
    constexpr std::size_t kCacheSlots = 100'003;
    dataset_ = Id();
    const std::vector<hsize_t> chunk = chunk_of(Id(H5Dget_create_plist(open_object(file_, paths_[part]))));
    const std::size_t spanned = chunk.empty() ? 1 : std::min<std::size_t>(chunk.front(), kMostCache);
    const Id access(H5Pcreate(H5P_DATASET_ACCESS));
    checked(H5Pset_chunk_cache(
        access, kCacheSlots, std::clamp(2 * spanned * description.frame_bytes, kLeastCache, kMostCache), 1));
    dataset_ = Id(H5Dopen2(file_, paths_[part].c_str(), access));
    part_ = part;
  }

  Id file_;
  std::vector<std::string> paths_;
  std::vector<std::uint64_t> starts_;
  Id type_;
  std::size_t part_ = SIZE_MAX;
  Id dataset_;
};

}  // namespace

std::unique_ptr<StackReader> open_dataset(const std::string& path, const std::string& wanted) try {
  start_library();
  return std::make_unique<DatasetReader>(path, wanted);
} catch (const LibraryError& error) {
  engine::fail(ErrorCode::invalid_argument, "it is damaged: {}; copy it again", error.what());
}

}  // namespace framecast::files::hdf5
