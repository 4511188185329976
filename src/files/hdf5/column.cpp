#include "files/hdf5/column.hpp"

#include <numeric>

namespace framecast::files::hdf5 {
namespace {

constexpr std::size_t kLeastOwnChunkBytes = 64U << 10U;

}  // namespace

Column::Column(hid_t group, const char* name, Id type, const std::vector<std::size_t>& row_shape,
               std::optional<images::Compression> compression)
    : type_(std::move(type)), shape_{0} {
  shape_.insert(shape_.end(), row_shape.begin(), row_shape.end());
  std::vector<hsize_t> chunk = shape_;
  std::vector<hsize_t> most = shape_;
  std::ranges::replace(chunk, 0, 1);
  std::ranges::replace(most, 0, H5S_UNLIMITED);
  const std::size_t row_bytes =
      std::accumulate(chunk.begin(), chunk.end(), H5Tget_size(type_), std::multiplies());
  if (!compression) chunk[0] = std::clamp<std::size_t>(divide_up(kLeastOwnChunkBytes, row_bytes), 1, 1024);
  chunk_bytes_ = chunk[0] > 1 ? 2 * chunk[0] * row_bytes : 0;
  const auto rank = static_cast<int>(shape_.size());
  const Id creation(H5Pcreate(H5P_DATASET_CREATE));
  checked(H5Pset_chunk(creation, rank, chunk.data()));
  if (H5Tget_class(type_) != H5T_STRING) checked(H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER));
  if (compression) declare_filter(creation, *compression, H5Tget_size(type_));
  const Id space(H5Screate_simple(rank, shape_.data(), most.data()));
  dataset_ = Id(H5Dcreate2(group, name, type_, space, H5P_DEFAULT, creation, H5P_DEFAULT));
}

// Gives where the new rows start.
std::vector<hsize_t> Column::extend(std::size_t count) {
  std::vector<hsize_t> start(shape_.size());
  start[0] = std::exchange(shape_[0], shape_[0] + count);
  flushed_ = false;
  checked(H5Dset_extent(dataset_, shape_.data()));
  return start;
}

void Column::append(const void* rows, std::size_t count) {
  const std::vector<hsize_t> start = extend(count);
  std::vector<hsize_t> size = shape_;
  size[0] = count;
  const Id stored(H5Dget_space(dataset_));
  checked(H5Sselect_hyperslab(stored, H5S_SELECT_SET, start.data(), nullptr, size.data(), nullptr));
  const Id memory(H5Screate_simple(static_cast<int>(size.size()), size.data(), nullptr));
  checked(H5Dwrite(dataset_, type_, memory, stored, H5P_DEFAULT, rows));
}

void Column::add(ConstBytes row) {
  if (chunk_bytes_ == 0) {
    checked(H5Dwrite_chunk(dataset_, H5P_DEFAULT, 0, extend(1).data(), row.size(), row.data()));
  } else {
    waiting_.insert(waiting_.end(), row.begin(), row.end());
    ++waiting_rows_;
  }
}

void Column::add_text(const std::string& text) {
  const char* letters = text.c_str();
  append(static_cast<const void*>(&letters), 1);
}

void Column::flush() {
  if (waiting_rows_ > 0) append(waiting_.data(), std::exchange(waiting_rows_, 0));
  waiting_.clear();
  if (!std::exchange(flushed_, true)) checked(H5Dflush(dataset_));
}

}  // namespace framecast::files::hdf5
