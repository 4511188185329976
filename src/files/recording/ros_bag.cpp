#include "files/recording/ros_bag.hpp"

#include <yaml-cpp/yaml.h>

#include <filesystem>

#include "engine/fail.hpp"
#include "engine/text.hpp"
#include "files/numbered_parts.hpp"
#include "files/unpack.hpp"

namespace framecast::files {
namespace {

namespace fs = std::filesystem;

constexpr const char* kBagMetadata = "metadata.yaml";

std::vector<std::string> parts_of_bag(const fs::path& folder) try {
  std::error_code ignored;
  if (!fs::exists(folder / kBagMetadata, ignored)) {
    engine::fail(ErrorCode::invalid_argument,
                 "it is a folder with no {}; name a file or, if it is a ROS 2 bag, run ros2 bag reindex",
                 kBagMetadata);
  }
  const YAML::Node bag = YAML::Load(engine::read_text(folder / kBagMetadata))["rosbag2_bagfile_information"];
  if (const auto storage = bag["storage_identifier"].as<std::string>(); storage != "mcap") {
    engine::fail(ErrorCode::invalid_argument, "it is a bag in {} storage; make it mcap with ros2 bag convert",
                 engine::quote(storage));
  }
  if (const auto mode = bag["compression_mode"].as<std::string>(""); mode == "MESSAGE" || mode == "message") {
    engine::fail(ErrorCode::invalid_argument,
                 "each of its messages is compressed; undo that with ros2 bag convert");
  }
  std::vector<std::string> parts;
  for (const auto& listed : bag["relative_file_paths"].as<std::vector<std::string>>()) {
    const fs::path name = fs::path(listed).filename();  // Early versions put the folder's name first.
    if (!fs::exists(folder / name, ignored))
      engine::fail(ErrorCode::invalid_argument, "its part {} is missing; copy it, or run ros2 bag reindex",
                   engine::quote(name.string()));
    parts.push_back(folder / name);
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(folder.empty() ? "." : folder, ignored)) {
    const fs::path name = entry.path().filename();
    // A part may have been unpacked beside its compressed self.
    const auto covers = [&](const std::string& part) { return part.starts_with((folder / name).string()); };
    if (named_as(name, "mcap") && !name.string().starts_with('.') && std::ranges::none_of(parts, covers)) {
      engine::fail(ErrorCode::invalid_argument,
                   "its {} does not list {}; move that away, or run ros2 bag reindex", kBagMetadata,
                   engine::quote(name.string()));
    }
  }
  if (parts.empty()) engine::fail(ErrorCode::invalid_argument, "its {} lists no file", kBagMetadata);
  return parts;
} catch (const YAML::Exception& error) {
  engine::fail(ErrorCode::invalid_argument, "its {} is not that of a ROS 2 bag ({}); run ros2 bag reindex",
               kBagMetadata, engine::printable(error.what()));
}

}  // namespace

std::vector<std::string> parts_of_recording(const std::string& path) try {
  std::error_code ignored;
  if (path != "-" && fs::is_directory(path, ignored)) return parts_of_bag(path);
  if (path != "-" && !fs::exists(path, ignored)) {
    if (std::vector<std::string> parts = whole_series(path); !parts.empty()) return parts;
  }
  return fs::path(path).filename() == kBagMetadata ? parts_of_bag(fs::path(path).parent_path())
                                                   : std::vector{path};
} catch (const Error& error) {
  throw InputFile::about(engine::quote(path), error);
}

}  // namespace framecast::files
