#pragma once

#include <fmt/format.h>

#include <array>
#include <filesystem>
#include <set>

#include "engine/fail.hpp"
#include "files/hdf5/dataset_choice.hpp"
#include "files/isolated_source.hpp"

namespace framecast::files::hdf5 {

template <class Get>
std::string name_from(Get get) {
  std::string name(static_cast<std::size_t>(checked(get(nullptr, 0))), '\0');
  checked(get(name.data(), name.size() + 1));
  return name;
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
                   engine::quote(path));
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
                            written, all, engine::quote(path));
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
                   engine::quote(path), id, engine::quote(name.data()));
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
    hssize_t unmapped = H5Sget_simple_extent_npoints(Id(H5Dget_space(dataset)));
    for (std::size_t at = 0; at < count; ++at) {
      const hssize_t mapped = H5Sget_select_npoints(Id(H5Pget_virtual_vspace(creation, at)));
      unmapped = mapped < 0 || mapped >= unmapped ? 0 : unmapped - mapped;  // One with no end is negative.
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
                     engine::quote(path), engine::quote(inner), engine::quote(named.string()));
      }
      check(*source, inner, depth_left - 1);
    }
    if (unmapped > 0)
      warning = fmt::format("{} elements of {} have no source, and read as its fill value", unmapped,
                            engine::quote(path));
  }

  std::set<std::pair<std::string, std::string>> checked_;
};

}  // namespace framecast::files::hdf5
