#include "files/fortran_reader.hpp"

namespace framecast::files {
namespace {

constexpr std::size_t kReadThroughBytes = 1U << 20U;
constexpr std::size_t kLeastSkipBytes = 8192;  // To read less than this costs no more than to skip it.

}  // namespace

FortranReader::FortranReader(const NpyHeader& header, std::size_t block_bytes)
    : header_(header), element_(header.item_bytes) {
  for (const std::size_t length : std::span(header.shape).subspan(1)) columns_ *= length;
  most_ = std::max<std::size_t>(block_bytes / (columns_ * element_), 1);
}

void FortranReader::read(const InputFile& file, std::size_t number, Bytes frame) {
  if (number < first_ || number >= first_ + count_) {
    first_ = number;
    count_ = std::min(most_, header_.shape.front() - number);
    gather(file);
  }
  const std::byte* from = &block_[(number - first_) * element_];
  for (std::size_t item = 0; item < columns_; ++item) {
    std::copy_n(from + item * count_ * element_, element_, &frame[item * element_]);
  }
}

void FortranReader::gather(const InputFile& file) {
  const std::size_t column_bytes = header_.shape.front() * element_;
  const std::size_t piece = count_ * element_;
  const std::size_t at_once =
      column_bytes - piece < kLeastSkipBytes ? std::max<std::size_t>(kReadThroughBytes / column_bytes, 1) : 1;
  block_.resize(columns_ * piece);
  std::vector<std::byte> run;
  for (std::size_t column = 0; column < columns_; ++column) {
    if (column % at_once == 0) {
      run.resize((std::min(at_once, columns_ - column) - 1) * column_bytes + piece);
      file.read_at(header_.data_offset + column * column_bytes + first_ * element_, run);
    }
    std::size_t item = 0;
    std::size_t rest = column;
    for (const std::size_t length : std::span(header_.shape).subspan(1)) {
      item = item * length + rest % length;
      rest /= length;
    }
    std::copy_n(&run[column % at_once * column_bytes], piece, &block_[item * piece]);
  }
}

}  // namespace framecast::files
