#pragma once

#include "bench/line.hpp"
#include "bench/way.hpp"
#include "cli/children.hpp"

namespace framecast::bench {

/// Runs one trial with the first `trial.subscribers` of the lines, and returns its figures. Throws if a frame
/// was wrong, or a follower failed.
Json lead(Trial trial, Kit& kit, const Lines& lines);

/// Takes part in trials until the leader has gone. A failure is told to the leader, and returned.
std::string follow(Line& line, Kit& kit);

/// Forks followers, each with the kit that `make_kit` gives for its place. Call it before any thread, or
/// CUDA, starts.
Lines fork_followers(cli::Children& children, std::size_t count,
                     const std::function<std::unique_ptr<Kit>(std::size_t)>& make_kit);

}  // namespace framecast::bench
