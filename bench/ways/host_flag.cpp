#include "flag.hpp"

namespace framecast::bench {
namespace {

template <class End>
struct InArena final : End {
  explicit InArena(const Ends& ends) : End(ends, ends.commons.arena(ends.trial)) {}
};

}  // namespace

Way host_flag_way() {
  return way_of<InArena<FlagSource>, InArena<FlagSink>>();
}

}  // namespace framecast::bench
