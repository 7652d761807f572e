// From C++ to Objective-C. For .mm files only.
#pragma once

#import <MetalPerformanceShaders/MetalPerformanceShaders.h>

#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "core/dims.h"
#include "core/dtype.h"
#include "core/error.h"

namespace gpuops::mps {

inline std::exception_ptr as_device_error(NSException* exception) {
  NSString* reason = exception.reason;
  return std::make_exception_ptr(
      Error(ErrorKind::Device,
            text("Metal raised an exception: ", reason ? reason.UTF8String : "it has no reason")));
}

// Every way into Objective-C goes through this, since Python's threads have no autorelease pool. An
// exception must not leave the pool's block, which would then never be drained.
template <class Function>
void with_pool(Function&& function) {
  std::exception_ptr error;
  @autoreleasepool {
    try {
      function();
    } catch (const std::exception&) {
      error = std::current_exception();
    } catch (NSException* exception) {
      error = as_device_error(exception);
    }
  }
  if (error) {
    std::rethrow_exception(error);
  }
}

// For an object that holds Objective-C objects, whose release may need a pool too.
template <class Object, class... Arguments>
std::shared_ptr<const Object> share(Arguments&&... arguments) {
  std::shared_ptr<const Object> shared;
  with_pool([&] {
    shared.reset(new Object(std::forward<Arguments>(arguments)...),
                 [](const Object* object) { with_pool([&] { delete object; }); });
  });
  return shared;
}

inline std::string reason_of(NSError* error) {
  return error ? error.localizedDescription.UTF8String : "no reason was given";
}

// The first error that MPS has passed to a handler, which it may call on any thread.
class FirstError {
 public:
  void note(NSError* error) {
    std::lock_guard lock(mutex_);
    if (error && !reason_) {
      with_pool([&] { reason_ = reason_of(error); });
    }
  }

  std::optional<std::string> reason() const {
    std::lock_guard lock(mutex_);
    return reason_;
  }

 private:
  mutable std::mutex mutex_;
  std::optional<std::string> reason_;
};

// Metal and MPS answer with nil when they cannot make an object.
template <class Object>
Object made(Object object, const char* what, NSError* error = nil) {
  if (!object) {
    fail(ErrorKind::Device, "Metal could not make ", what, ": ", reason_of(error));
  }
  return object;
}

inline NSArray<NSNumber*>* numbers(const Dims& values) {
  NSMutableArray<NSNumber*>* array = [NSMutableArray new];
  for (int64_t value : values) {
    [array addObject:@(static_cast<long>(value))];
  }
  return array;
}

// A scalar becomes a vector of one element, which broadcasts alike.
inline MPSShape* mps_shape(const Dims& shape) {
  return numbers(shape.empty() ? Dims{1} : shape);
}

inline MPSDataType mps_type(DType dtype) {
  constexpr MPSDataType kTypes[kDTypeCount] = {
      MPSDataTypeBool,     MPSDataTypeUInt8,   MPSDataTypeInt8,
      MPSDataTypeInt32,    MPSDataTypeInt64,   MPSDataTypeFloat16,
      MPSDataTypeBFloat16, MPSDataTypeFloat32, MPSDataTypeInvalid};
  return kTypes[static_cast<int>(dtype)];
}

}  // namespace gpuops::mps
