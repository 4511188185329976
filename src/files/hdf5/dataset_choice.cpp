#include "files/hdf5/dataset_choice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <regex>
#include <set>

#include "engine/basics.hpp"
#include "engine/fail.hpp"
#include "engine/text.hpp"

namespace framecast::files::hdf5 {
namespace {

struct Candidate {
  std::string path;
  std::vector<std::size_t> shape;
  DType dtype;
};

std::string joined(const std::string& group, const std::string& name) {
  return name.starts_with('/') ? name : group + (group.ends_with('/') ? "" : "/") + name;
}

herr_t collect_link(hid_t /*group*/, const char* name, const H5L_info_t* /*link*/, void* names) {
  static_cast<std::vector<std::string>*>(names)->emplace_back(name);
  return 0;
}

std::vector<std::string> series_in(hid_t group, const std::string& path) {
  std::vector<std::string> names;
  checked(H5Literate(group, H5_INDEX_NAME, H5_ITER_INC, nullptr, collect_link, &names));
  static const std::regex numbered("data_[0-9]{6}");
  std::erase_if(names, [](const std::string& name) { return !std::regex_match(name, numbered); });
  for (std::string& name : names) name = joined(path, name);
  return names;
}

// NeXus marks the way to a file's main data. Empty if this group does not.
std::vector<std::string> marked_in(hid_t file, const std::string& path, int depth_left = 8) {
  const Id object = open_object(file, path);
  if (H5Iget_type(object) == H5I_DATASET) return {path};
  if (H5Iget_type(object) != H5I_GROUP || depth_left == 0) return {};
  for (const char* mark : {"signal", "default"}) {
    const std::string next = text_attribute(object, mark);
    if (!next.empty() && H5Lexists(object, next.c_str(), H5P_DEFAULT) > 0 && !next.starts_with("data_0"))
      return marked_in(file, joined(path, next), depth_left - 1);
  }
  return series_in(object, path);
}

// Each once, however many links lead to it. Axes and other lists count only where there is nothing more.
std::vector<Candidate> candidates_in(hid_t file, const std::string& path) {
  std::vector<std::string> names;
  checked(H5Lvisit(open_object(file, path), H5_INDEX_NAME, H5_ITER_INC, collect_link, &names));
  std::vector<Candidate> found;
  std::set<std::array<unsigned long, 3>> seen;
  std::vector<Id> kept_open;  // So that a linked file keeps its number.
  for (const std::string& name : names) {
    const std::string whole = joined(path, name);
    std::optional<Id> object = Id::if_valid(H5Oopen(file, whole.c_str(), H5P_DEFAULT));
    H5G_stat_t place{};
    if (!object || H5Iget_type(*object) != H5I_DATASET || H5Gget_objinfo(*object, ".", true, &place) < 0)
      continue;
    const std::optional<DType> dtype = dtype_of(Id(H5Dget_type(*object)));
    const std::vector<std::size_t> shape = shape_of(*object);
    if (!dtype || shape.empty() || !seen.insert({place.fileno[0], place.objno[0], place.objno[1]}).second)
      continue;
    found.push_back({whole, shape, *dtype});
    if (kept_open.size() < 100) kept_open.push_back(std::move(*object));
  }
  const auto is_list = [](const Candidate& candidate) { return candidate.shape.size() == 1; };
  if (!std::ranges::all_of(found, is_list)) std::erase_if(found, is_list);
  // Its only data may be in a file that was left behind.
  for (const std::string& name : found.empty() ? names : std::vector<std::string>())
    open_object(file, joined(path, name));
  return found;
}

std::string list_of(const std::vector<Candidate>& candidates) {
  constexpr std::size_t kMostListed = 30;
  std::string list;
  for (const Candidate& one : std::span(candidates).first(std::min(candidates.size(), kMostListed))) {
    list +=
        fmt::format("{}{} ({}[{}])", list.empty() ? "" : ", ", engine::quote(engine::shorten(one.path, 300)),
                    to_string(one.dtype), fmt::join(one.shape, ","));
  }
  if (candidates.size() > kMostListed) list += fmt::format(" and {} more", candidates.size() - kMostListed);
  return list.empty() ? "no array of numbers" : list;
}

bool has_link(hid_t file, const std::string& path) {
  return path == "/" || H5Lexists(file, path.c_str(), H5P_DEFAULT) > 0;
}

}  // namespace

Id open_object(hid_t file, const std::string& path) {
  H5L_info_t link{};
  if (H5Lget_info(file, path.c_str(), &link, H5P_DEFAULT) < 0 || link.type == H5L_TYPE_HARD)
    return Id(H5Oopen(file, path.c_str(), H5P_DEFAULT));
  if (std::optional<Id> object = Id::if_valid(H5Oopen(file, path.c_str(), H5P_DEFAULT)))
    return std::move(*object);
  std::vector<char> value(link.u.val_size + 1);
  checked(H5Lget_val(file, path.c_str(), value.data(), link.u.val_size, H5P_DEFAULT));
  const char* target = value.data();
  if (link.type == H5L_TYPE_EXTERNAL)
    checked(H5Lunpack_elink_val(value.data(), link.u.val_size, nullptr, &target, nullptr));
  engine::fail(ErrorCode::invalid_argument,
               "{} links to {}, which is missing or damaged; copy that beside this file", engine::quote(path),
               engine::quote(target));
}

std::vector<std::size_t> shape_of(hid_t dataset) {
  const Id space(H5Dget_space(dataset));
  std::vector<hsize_t> lengths(static_cast<std::size_t>(checked(H5Sget_simple_extent_ndims(space))));
  checked(H5Sget_simple_extent_dims(space, lengths.data(), nullptr));
  return {lengths.begin(), lengths.end()};
}

std::vector<std::string> choose_datasets(hid_t file, const std::string& wanted) {
  const std::string start = joined("/", wanted);
  if (!has_link(file, start)) {
    engine::fail(ErrorCode::invalid_argument, "it has no dataset {}; it has {}", engine::quote(wanted),
                 list_of(candidates_in(file, "/")));
  }
  std::vector<std::string> marked = marked_in(file, start);
  if (marked.empty() && wanted.empty() && has_link(file, "/entry/data"))
    marked = marked_in(file, "/entry/data");
  if (!marked.empty()) return marked;
  const std::vector<Candidate> candidates = candidates_in(file, start);
  if (candidates.size() == 1) return {candidates.front().path};
  engine::fail(ErrorCode::invalid_argument, "it has {}{}", list_of(candidates),
               candidates.empty() ? "" : "; choose one with --dataset");
}

}  // namespace framecast::files::hdf5
