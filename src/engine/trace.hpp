#pragma once

#include <string>

#include "engine/basics.hpp"

namespace framecast::engine {

/// An NVTX range in the domain "framecast", for as long as it lives. With an empty name there is none.
class Trace : Immovable {
 public:
  explicit Trace(const std::string& name) : open_(!name.empty()) {
    if (open_) push(name);
  }
  ~Trace() {
    if (open_) pop();
  }

 private:
  static void push(const std::string& name);
  static void pop();

  bool open_;
};

}  // namespace framecast::engine
