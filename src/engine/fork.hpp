#pragma once

// A child of `fork` has its parent's objects and descriptors, but none of the threads that run them.

#include <tuple>

#include "engine/basics.hpp"

namespace framecast::engine {

/// A child that is forked while one of these exists is `inherited`.
class ForkWatch : Immovable {
 public:
  ForkWatch();
  ~ForkWatch();
};

/// Whether this process is such a child. Only `fork` sets it.
inline bool inherited = false;

[[noreturn]] void fail_inherited();

inline void refuse_if_inherited() {
  if (inherited) fail_inherited();
}

/// In such a child, empties `owner` without destroying its object, whose end would be felt by the parent.
template <class Owner>
void abandon_if_inherited(Owner& owner) noexcept {
  if (inherited) std::ignore = new (std::nothrow) Owner(std::move(owner));
}

/// Such a child closes this descriptor, if it is still open, so that peers learn of the parent's death.
/// Returns it. Ignores a negative one.
int close_in_children(int fd);

}  // namespace framecast::engine
