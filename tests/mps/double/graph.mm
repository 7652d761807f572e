// MPSGraph's operations. It has only those that the library needs, so a plain ReLU or maximum,
// which drops NaN, is refused as a selector that the double does not have.
#include "graph.h"

#include <cmath>

using namespace test_double;

MPSGraphTensor* test_double::make_tensor(MPSDataType type, const Shape& shape,
                                         const std::vector<MPSGraphTensor*>& arguments,
                                         Compute compute) {
  check(!shape.empty() && std::ranges::min(shape) > 0 && volume(shape) < 1L << 31,
        "a tensor must have an axis, and from 1 to 2^31 - 1 elements");
  check(volume(shape) * (type & 0xff) / 8 < 1L << 32, "a tensor of 4 GiB aborts the process");
  MPSGraphTensor* tensor = [MPSGraphTensor new];
  tensor.dataType = type;
  tensor->_sizes = shape;
  tensor->_arguments = arguments;
  tensor->_compute = std::move(compute);
  return tensor;
}

void test_double::check_float32(const std::vector<MPSGraphTensor*>& tensors) {
  for (MPSGraphTensor* tensor : tensors) {
    check(tensor.dataType == MPSDataTypeFloat32, "arithmetic must be on float32");
  }
}

namespace {

template <class Function>
MPSGraphTensor* map(MPSDataType type, MPSGraphTensor* x, Function function) {
  return make_tensor(type, x->_sizes, {x}, [=](const Arguments& in) {
    Array y = *in[0];
    std::ranges::transform(y.values, y.values.begin(), function);
    return y;
  });
}

template <class Function>
MPSGraphTensor* zip(MPSDataType type, MPSGraphTensor* a, MPSGraphTensor* b, Function function) {
  check(a.dataType == b.dataType, "operands must have one type");
  const Shape shape = broadcast_shapes(a->_sizes, b->_sizes);
  return make_tensor(type, shape, {a, b}, [=](const Arguments& in) {
    Array y = broadcast(*in[0], shape);
    std::ranges::transform(y.values, broadcast(*in[1], shape).values, y.values.begin(), function);
    return y;
  });
}

double larger(double a, double b) {
  return std::isunordered(a, b) ? NAN : std::max(a, b);
}

MPSGraphTensor* reduction(MPSGraphTensor* x, NSArray<NSNumber*>* axes, double start,
                          double (*combine)(double, double)) {
  check_float32({x});
  check(x->_sizes.size() <= 4, "a reduction above rank 4 may abort");
  check(axes.count > 0, "a reduction needs axes");
  Shape shape = x->_sizes;
  for (long axis : integers_of(axes)) {
    shape.at(axis) = 1;
  }
  return make_tensor(x.dataType, shape, {x},
                     [=](const Arguments& in) { return reduce(*in[0], shape, start, combine); });
}

}  // namespace

// clang-format off
#define UNARY(prefix, formula)                                                    \
  -(MPSGraphTensor*)prefix##WithTensor:(MPSGraphTensor*)x name:(NSString*)name {  \
    check_float32({x});                                                           \
    return map(x.dataType, x, [](double a) { return formula; });                  \
  }
#define BINARY(prefix, takes, gives, formula)                                     \
  -(MPSGraphTensor*)prefix##WithPrimaryTensor:(MPSGraphTensor*)x                  \
                              secondaryTensor:(MPSGraphTensor*)y                  \
                                         name:(NSString*)name {                   \
    check(x.dataType == MPSDataType##takes, #prefix " does not take this type");  \
    return zip(MPSDataType##gives, x, y, [](double a, double b) { return formula; }); \
  }
// clang-format on

@implementation MPSGraph
// clang-format off
UNARY(negative, -a)
UNARY(absolute, std::abs(a))
UNARY(rint, std::nearbyint(a))
UNARY(exponent, std::exp(a))
UNARY(logarithm, std::log(a))
UNARY(squareRoot, std::sqrt(a))
UNARY(sigmoid, 1 / (1 + std::exp(-a)))
UNARY(tanh, std::tanh(a))
UNARY(erf, std::erf(a))
BINARY(addition, Float32, Float32, a + b)
BINARY(subtraction, Float32, Float32, a - b)
BINARY(multiplication, Float32, Float32, a * b)
BINARY(division, Float32, Float32, a / b)
BINARY(atan2, Float32, Float32, std::atan2(a, b))
BINARY(maximumWithNaNPropagation, Float32, Float32, larger(a, b))
BINARY(minimumWithNaNPropagation, Float32, Float32, -larger(-a, -b))
BINARY(equal, Float32, Bool, a == b)
BINARY(notEqual, Float32, Bool, a != b)
BINARY(lessThan, Float32, Bool, a < b)
BINARY(lessThanOrEqualTo, Float32, Bool, a <= b)
BINARY(logicalAND, Bool, Bool, a && b)
BINARY(logicalOR, Bool, Bool, a || b)
// clang-format on

- (MPSGraphTensor*)isNaNWithTensor:(MPSGraphTensor*)x name:(NSString*)name {
  return map(MPSDataTypeBool, x, [](double a) { return std::isnan(a); });
}
- (MPSGraphTensor*)castTensor:(MPSGraphTensor*)x toType:(MPSDataType)type name:(NSString*)name {
  check(type & MPSDataTypeFloatBit, "Apple does not say how a cast to an integer or bool rounds");
  return map(type, x, std::identity());
}
- (MPSGraphTensor*)selectWithPredicateTensor:(MPSGraphTensor*)condition
                         truePredicateTensor:(MPSGraphTensor*)a
                        falsePredicateTensor:(MPSGraphTensor*)b
                                        name:(NSString*)name {
  check(condition.dataType == MPSDataTypeBool && a.dataType == b.dataType,
        "select takes a bool, and two tensors of one type");
  const Shape shape = broadcast_shapes(condition->_sizes, broadcast_shapes(a->_sizes, b->_sizes));
  return make_tensor(a.dataType, shape, {condition, a, b}, [=](const Arguments& in) {
    const Array choices[] = {broadcast(*in[2], shape), broadcast(*in[1], shape)};
    Array y = broadcast(*in[0], shape);
    for (size_t index = 0; index < y.values.size(); ++index) {
      y.values[index] = choices[y.values[index] != 0].values[index];
    }
    return y;
  });
}

- (MPSGraphTensor*)placeholderWithShape:(MPSShape*)shape
                               dataType:(MPSDataType)type
                                   name:(NSString*)name {
  return make_tensor(type, integers_of(shape), {}, {});
}
- (MPSGraphTensor*)constantWithScalar:(double)value
                                shape:(MPSShape*)numbers
                             dataType:(MPSDataType)type {
  const Shape shape = integers_of(numbers);
  return make_tensor(type, shape, {}, [=](const Arguments&) { return Array(shape, value); });
}

- (MPSGraphTensor*)reductionSumWithTensor:(MPSGraphTensor*)x
                                     axes:(NSArray<NSNumber*>*)axes
                                     name:(NSString*)name {
  return reduction(x, axes, 0, [](double a, double b) { return a + b; });
}
- (MPSGraphTensor*)reductionMaximumPropagateNaNWithTensor:(MPSGraphTensor*)x
                                                     axes:(NSArray<NSNumber*>*)axes
                                                     name:(NSString*)name {
  return reduction(x, axes, -INFINITY, larger);
}
- (MPSGraphTensor*)matrixMultiplicationWithPrimaryTensor:(MPSGraphTensor*)a
                                         secondaryTensor:(MPSGraphTensor*)b
                                                    name:(NSString*)name {
  check_float32({a, b});
  Shape shape = a->_sizes;
  check(shape.size() >= 2 && shape.size() == b->_sizes.size() &&
            std::equal(shape.begin(), shape.end() - 2, b->_sizes.begin()) &&
            shape.back() == b->_sizes.end()[-2],
        "the matrices of a product must fit");
  check(shape.back() < 32767, "a product this deep reads past its operands on M1 and M2");
  shape.back() = b->_sizes.back();
  return make_tensor(a.dataType, shape, {a, b},
                     [](const Arguments& in) { return matrix_product(*in[0], *in[1]); });
}
- (MPSGraphTensor*)scatterWithUpdatesTensor:(MPSGraphTensor*)updates
                              indicesTensor:(MPSGraphTensor*)indices
                                      shape:(MPSShape*)numbers
                                       axis:(NSInteger)axis
                                       mode:(MPSGraphScatterMode)mode
                                       name:(NSString*)name {
  check_float32({updates});
  check(mode == MPSGraphScatterModeAdd, "only adding is modelled");
  const Shape shape = integers_of(numbers);
  Shape expected = shape;
  expected.at(axis) = indices->_sizes[0];
  check(indices->_sizes.size() == 1 && updates->_sizes == expected,
        "a scatter needs a vector of indices, and one slice for each");
  count("scatters");
  return make_tensor(updates.dataType, shape, {updates, indices},
                     [=](const Arguments& in) { return scatter_add(*in[0], *in[1], axis, shape); });
}
@end
