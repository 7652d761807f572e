// cuDNN's graph API. The real library checks every descriptor, ranks its engines and builds plans,
// for an H100 that h100.json describes in the place of a handle. Only running a plan is done here,
// from a note of the attributes that were set.
#include <fstream>
#include <optional>

#include "double.h"

namespace {

constexpr cudnnStatus_t kBad = CUDNN_STATUS_BAD_PARAM;

struct Note {
  template <class T>
  std::vector<T> all(cudnnBackendAttributeName_t name) const {
    const std::vector<char>& bytes = values.at(name);
    return {reinterpret_cast<const T*>(bytes.data()),
            reinterpret_cast<const T*>(bytes.data() + bytes.size())};
  }
  template <class T>
  T one(cudnnBackendAttributeName_t name) const {
    return all<T>(name).at(0);
  }
  const Note& link(cudnnBackendAttributeName_t name) const { return *links.at(name).at(0); }

  cudnnBackendDescriptorType_t type;
  std::map<cudnnBackendAttributeName_t, std::vector<char>> values;
  std::map<cudnnBackendAttributeName_t, std::vector<std::shared_ptr<Note>>> links;
  bool is_compiled = false;
};

auto& notes = *new std::map<cudnnBackendDescriptor_t, std::shared_ptr<Note>>;

cudnnBackendDescriptor_t h100() {
  static const cudnnBackendDescriptor_t properties = [] {
    std::ifstream file(SOURCE_FOLDER "/h100.json");
    const std::string json(std::istreambuf_iterator<char>(file), {});
    cudnnBackendDescriptor_t made;
    EXPECT(!REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &made));
    EXPECT(!REAL(cudnnBackendSetAttribute)(made, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                           CUDNN_TYPE_CHAR, json.size(), json.data()));
    EXPECT(!REAL(cudnnBackendFinalize)(made));
    return made;
  }();
  return properties;
}

size_t size_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR) {
    return 8;
  }
  return type == CUDNN_TYPE_BOOLEAN ? 1 : 4;
}

// Turns the operations of a plan into work. Each leaves its result for the next.
class Execution {
 public:
  explicit Execution(const Note& pack) {
    const auto pointers = pack.all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    for (auto pointer = pointers.begin();
         int64_t id : pack.all<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS)) {
      addresses_[id] = *pointer++;
    }
  }

  std::function<void()> work_for(const Note& graph) {
    for (const auto& operation : graph.links.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
      operation->type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR ? add_pointwise(*operation)
                                                                      : add_convolution(*operation);
    }
    return [stages = stages_, result = array(*last_)] {
      Numbers values;
      for (const auto& stage : stages) {
        stage(values);
      }
      result.write(values);
    };
  }

 private:
  // One that is never stored gets the address of the result, of which only the shape is used.
  DeviceArray array(const Note& tensor) const {
    const bool is_virtual = tensor.one<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL);
    const Sizes shape = tensor.all<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS);
    if (is_virtual) {
      return {addresses_.begin()->second, CUDNN_DATA_INT8, shape, Sizes(shape.size())};
    }
    void* address = addresses_.at(tensor.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID));
    EXPECT(uintptr_t(address) % tensor.one<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == 0);
    return {address, tensor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE), shape,
            tensor.all<int64_t>(CUDNN_ATTR_TENSOR_STRIDES)};
  }

  void add_convolution(const Note& operation) {
    // The geometry, x, w and y.
    constexpr cudnnBackendAttributeName_t kNames[3][4] = {
        {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
        {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY}};
    const auto direction = operation.links.contains(kNames[0][0])   ? Convolution::kForward
                           : operation.links.contains(kNames[1][0]) ? Convolution::kData
                                                                    : Convolution::kFilter;
    const auto part = [&](int index) -> const Note& {
      return operation.link(kNames[direction][index]);
    };
    const Note& geometry = part(0);
    const Convolution convolution{geometry.all<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
                                  geometry.all<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                                  geometry.all<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS)};
    EXPECT(convolution.padding == geometry.all<int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS));
    EXPECT(geometry.one<int>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION);
    last_ = &part(direction == Convolution::kForward ? 3 : direction);

    stages_.push_back(
        [=, x = array(part(1)), w = array(part(2)), y = array(part(3))](Numbers& values) {
          values = convolution.compute(direction, x, w, y);
          for (double& value : values) {
            value = y.type == CUDNN_DATA_INT32 && number("sums_pass_through_float") ? float(value)
                                                                                    : value;
          }
        });
  }

  void add_pointwise(const Note& operation) {
    const auto mode = operation.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR)
                          .one<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    const bool is_gradient = mode == CUDNN_POINTWISE_RELU_BWD;

    EXPECT(last_ == &operation.link(is_gradient ? CUDNN_ATTR_OPERATION_POINTWISE_DYDESC
                                                : CUDNN_ATTR_OPERATION_POINTWISE_XDESC));
    last_ = &operation.link(is_gradient ? CUDNN_ATTR_OPERATION_POINTWISE_DXDESC
                                        : CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    std::optional<DeviceArray> other;
    if (mode != CUDNN_POINTWISE_RELU_FWD) {
      EXPECT(is_gradient || mode == CUDNN_POINTWISE_ADD);
      other = array(operation.link(is_gradient ? CUDNN_ATTR_OPERATION_POINTWISE_XDESC
                                               : CUDNN_ATTR_OPERATION_POINTWISE_BDESC));
      for (size_t axis = 0; axis < other->shape.size(); ++axis) {
        other->strides[axis] *= std::exchange(other->shape[axis], array(*last_).shape[axis]) > 1;
      }
    }
    stages_.push_back([=](Numbers& values) {
      const Numbers others = other ? other->read() : values;
      const bool drops_nan = number("relu_drops_nan");
      for (size_t index = 0; index < values.size(); ++index) {
        const bool passes = drops_nan ? others[index] > 0 : !(others[index] <= 0);
        values[index] = mode == CUDNN_POINTWISE_ADD ? values[index] + others[index]
                        : passes                    ? values[index]
                                                    : 0;
      }
    });
  }

  std::map<int64_t, void*> addresses_;
  std::vector<std::function<void(Numbers&)>> stages_;
  const Note* last_ = nullptr;
};

}  // namespace

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  return call(__func__, kBad, [&] {
    EXPECT(!REAL(cudnnBackendCreateDescriptor)(type, descriptor));
    notes[*descriptor] = std::make_shared<Note>(Note{type});
  });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return call(__func__, kBad, [&] {
    notes.erase(descriptor);
    return REAL(cudnnBackendDestroyDescriptor)(descriptor);
  });
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* elements) {
  return call(__func__, kBad, [&] {
    Note& note = *notes.at(descriptor);
    if (type == CUDNN_TYPE_HANDLE) {
      stream_of(*static_cast<const cudnnHandle_t*>(elements));
      return CUDNN_STATUS_SUCCESS;
    }
    const auto bytes = static_cast<const char*>(elements);
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      for (int64_t index = 0; index < count; ++index) {
        note.links[name].push_back(notes.at(static_cast<void* const*>(elements)[index]));
      }
    } else {
      note.values[name] = {bytes, bytes + count * size_of(type)};
    }
    return REAL(cudnnBackendSetAttribute)(descriptor, name, type, count, elements);
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return call(__func__, kBad, [&] {
    const cudnnBackendDescriptorType_t type = notes.at(descriptor)->type;
    const bool is_plan = type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;
    if (is_plan || type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
      const cudnnBackendDescriptor_t properties = h100();
      EXPECT(!REAL(cudnnBackendSetAttribute)(
          descriptor,
          is_plan ? CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP : CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
          CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &properties));
    }
    cudnnStatus_t status = REAL(cudnnBackendFinalize)(descriptor);
    if (is_plan && status == CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER) {
      // An engine that is compiled on demand gets as far as loading its code.
      char reason[200] = {};
      cudnnGetLastErrorString(reason, sizeof reason - 1);
      EXPECT(std::strstr(reason, "cuLibraryLoadData"));
      notes.at(descriptor)->is_compiled = true;
      ++number("engines_compiled");
      status = CUDNN_STATUS_SUCCESS;
    }

    return status;
  });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t* count, void* elements) {
  return call(__func__, kBad, [&] {
    if (notes.at(descriptor)->is_compiled) {
      EXPECT(name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
      *static_cast<int64_t*>(elements) = 0;
      return CUDNN_STATUS_SUCCESS;
    }
    // A configuration is of its ranking's graph, and an engine is of its configuration.
    for (int64_t index = 0; type == CUDNN_TYPE_BACKEND_DESCRIPTOR && index < room; ++index) {
      notes.at(static_cast<void**>(elements)[index])->links = notes.at(descriptor)->links;
    }
    return REAL(cudnnBackendGetAttribute)(descriptor, name, type, room, count, elements);
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  return call(__func__, kBad, [&] {
    int64_t bytes = 0;
    int64_t count = 0;
    EXPECT(!cudnnBackendGetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                     CUDNN_TYPE_INT64, 1, &count, &bytes));
    const Note& arrays = *notes.at(pack);
    const Note& graph = notes.at(plan)
                            ->link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
                            .link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
    submit(stream_of(handle),
           use_workspace(arrays.one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE), bytes, bytes));
    submit(stream_of(handle), Execution(arrays).work_for(graph));
  });
}
