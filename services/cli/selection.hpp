#pragma once

#include "cli/commands.hpp"
#include "control/rules.hpp"
#include "files/npy.hpp"

namespace framecast::cli {

/// What `sub` keeps of each frame: all of it, or a named part.
class Selection {
 public:
  struct Kept {
    const Description& description;
    ConstBytes bytes;
  };

  explicit Selection(const SubArguments& arguments) : part_(arguments.part) {}

  [[nodiscard]] bool whole() const { return part_.empty(); }

  /// What it keeps of such a stream's largest frame. Throws if there is no such part.
  const Description& describe(const Description& frames) {
    if (frames == frames_) return kept_;
    if (whole()) {
      kept_ = frames;
    } else {
      describe_part(parts_.emplace(NamedParts::of(frames)), frames);
    }
    frames_ = frames;
    return kept_;
  }

  /// Valid until the next call.
  Kept of(const Description& frames, ConstBytes payload) {
    if (whole()) return {frames, payload};
    const Description& kept = describe(frames);
    if (!parts_) return {kept, payload};
    const std::size_t bytes = control::extent_bytes({parts_->shape(part_, payload.size()), kept.dtype});
    return {kept, payload.subspan(parts_->offset(part_), bytes)};
  }

 private:
  void describe_part(const NamedParts& parts, const Description& frames) {
    kept_ = {.shape = parts.shape(part_, frames.frame_bytes)};
    kept_.dtype = std::ranges::find(parts.all(), part_, &NamedParts::Part::name)->dtype;
    kept_.frame_bytes = control::extent_bytes(kept_);
    const std::string key(files::kFieldsAttribute);
    if (const auto fields = frames.attributes.find(key + "." + part_); fields != frames.attributes.end())
      kept_.attributes[key] = fields->second;
  }

  std::string part_;
  std::optional<Description> frames_;  // What the rest are for.
  std::optional<NamedParts> parts_;
  Description kept_;
};

}  // namespace framecast::cli
