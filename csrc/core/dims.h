// Shapes, strides and lists of axes, held without allocation.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <numeric>

namespace gpuops {

inline constexpr int kMaxRank = 8;

class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<int64_t> values) : Dims(values.begin(), values.end()) {}

  template <class Iterator>
  Dims(Iterator first, Iterator last) {
    std::for_each(first, last, [this](int64_t value) { push_back(value); });
  }

  static Dims filled(int count, int64_t value);
  // 0, 1, ..., count - 1.
  static Dims range(int count);

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t* begin() { return values_.data(); }
  int64_t* end() { return begin() + size_; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return begin() + size_; }
  int64_t& operator[](int64_t index) { return values_[index]; }
  int64_t operator[](int64_t index) const { return values_[index]; }
  int64_t& back() { return values_[size_ - 1]; }
  int64_t back() const { return values_[size_ - 1]; }

  void push_back(int64_t value) {
    if (size_ == kMaxRank) {
      refuse_rank();
    }
    values_[size_++] = value;
  }

  bool contains(int64_t value) const { return std::find(begin(), end(), value) != end(); }
  Dims first(int count) const { return {begin(), begin() + count}; }
  Dims from(int index) const { return {begin() + index, end()}; }
  Dims with(int64_t index, int64_t value) const;
  Dims times(int64_t factor) const;
  // Element i of the result is element `axes[i]` of this.
  Dims select(const Dims& axes) const;

  int64_t product() const {
    int64_t result = 1;
    for (int64_t value : *this) {
      result *= value;
    }
    return result;
  }

  friend bool operator==(const Dims& a, const Dims& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  [[noreturn]] static void refuse_rank();

  std::array<int64_t, kMaxRank> values_{};
  int size_ = 0;
};

Dims join(Dims head, const Dims& tail);
Dims inverse_permutation(const Dims& axes);
// Prints as a Python tuple.
std::ostream& operator<<(std::ostream& stream, const Dims& dims);

// Calls `function(index)` for every index into `shape`, in row-major order.
template <class Function>
void for_each_index(const Dims& shape, Function&& function) {
  Dims index = Dims::filled(shape.size(), 0);
  for (int64_t left = shape.product(); left > 0; --left) {
    function(static_cast<const Dims&>(index));
    for (int axis = shape.size() - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) {
      index[axis] = 0;
    }
  }
}

// The offset of every index into `shape`, in row-major order, appended to `offsets`.
template <class Offsets>
void append_offsets(const Dims& shape, const Dims& strides, Offsets& offsets, int64_t base = 0,
                    int axis = 0) {
  if (shape.empty()) {
    offsets.push_back(base);
    return;
  }
  for (int64_t index = 0; index < shape[axis]; ++index, base += strides[axis]) {
    if (axis + 1 == shape.size()) {
      offsets.push_back(base);
    } else {
      append_offsets(shape, strides, offsets, base, axis + 1);
    }
  }
}

// The index into `shape` that comes at `position` in row-major order.
Dims unravel(int64_t position, const Dims& shape);

inline int64_t dot(const Dims& a, const Dims& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), int64_t{0});
}

constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
constexpr int64_t round_up(int64_t value, int64_t unit) {
  return ceil_div(value, unit) * unit;
}

}  // namespace gpuops
