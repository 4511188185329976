#pragma once

#include <sys/eventfd.h>
#include <sys/resource.h>

#include <vector>

#include "engine/basics.hpp"
#include "engine/fd.hpp"

namespace framecast::test {

/// While it lives, the process has a `limit` of descriptors, and the lowest `taken` of them are in use.
class FewDescriptors : Immovable {
 public:
  FewDescriptors(rlim_t limit, int taken) : wanted_(taken) {
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit lower{limit, before_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &lower);
    take_the_rest();
  }
  ~FewDescriptors() { setrlimit(RLIMIT_NOFILE, &before_); }

  void take_the_rest() {
    while (engine::Fd one{eventfd(0, EFD_CLOEXEC)}) {
      if (one.get() >= wanted_) return;
      taken_.push_back(std::move(one));
    }
  }

 private:
  int wanted_;
  rlimit before_{};
  std::vector<engine::Fd> taken_;
};

}  // namespace framecast::test
