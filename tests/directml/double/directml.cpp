// DirectML's device, binding tables and command recorder.
#include "dispatch.h"

namespace {

Bound bound_to(const DML_BUFFER_BINDING& buffer) {
  const UINT64 shift = is_planted("misaligned-binding") ? 4 : 0;
  return {static_cast<Resource*>(buffer.Buffer), buffer.Offset + shift, buffer.SizeInBytes};
}

Bound bound_to(const DML_BINDING_DESC& binding) {
  if (binding.Type == DML_BINDING_TYPE_NONE) {
    return {};
  }
  rule(binding.Type == DML_BINDING_TYPE_BUFFER, "a tensor takes a single buffer");
  const Bound bound = bound_to(*static_cast<const DML_BUFFER_BINDING*>(binding.Desc));
  rule(bool(bound.resource), "a buffer binding must have a buffer");
  return bound;
}

template <class Binding>
std::vector<Bound> bound_to(const Binding* bindings, UINT count) {
  std::vector<Bound> all;
  for (const Binding& binding : std::span(bindings, count)) {
    all.push_back(bound_to(binding));
  }
  return all;
}

struct BindingTable final : Object<IDMLBindingTable> {
  explicit BindingTable(const DML_BINDING_TABLE_DESC& description) : description(description) {
    rule(description.SizeInDescriptors >=
             description.Dispatchable->GetBindingProperties().RequiredDescriptorCount,
         "a binding table must have the descriptors that its dispatchable needs");
  }

  void BindInputs(UINT count, const DML_BINDING_DESC* inputs) override {
    checked_or_removed([&] {
      bindings.has_input_array = count == 1 && inputs->Type == DML_BINDING_TYPE_BUFFER_ARRAY;
      if (bindings.has_input_array) {
        const auto& array = *static_cast<const DML_BUFFER_ARRAY_BINDING*>(inputs->Desc);
        bindings.inputs = bound_to(array.Bindings, array.BindingCount);
      } else {
        bindings.inputs = bound_to(inputs, count);
      }
    });
  }

  void BindOutputs(UINT count, const DML_BINDING_DESC* outputs) override {
    checked_or_removed([&] { bindings.outputs = bound_to(outputs, count); });
    if (is_planted("output-on-input") && !bindings.inputs.empty()) {
      bindings.outputs[0] = bindings.inputs[0];
    }
  }

  void BindTemporaryResource(const DML_BINDING_DESC* binding) override {
    checked_or_removed([&] { bindings.temporary = bound_to(*binding); });
  }

  void BindPersistentResource(const DML_BINDING_DESC* binding) override {
    checked_or_removed([&] { bindings.persistent = bound_to(*binding); });
  }

  const DML_BINDING_TABLE_DESC description;
  Bindings bindings;
};

void record(CommandList& list, Dispatchable& dispatchable, const BindingTable& table) {
  const Bindings& bindings = table.bindings;
  const CommandList::Command run = dispatchable.prepare(bindings);

  std::set<Resource*> read;
  std::set<Resource*> written;
  for (std::vector<Bound> inputs : {bindings.inputs, {bindings.persistent}}) {
    for (const Bound& input : inputs) {
      if (input.resource) {
        read.insert(input.resource.get());
      }
    }
  }
  for (std::vector<Bound> outputs : {bindings.outputs, {bindings.temporary}}) {
    for (const Bound& output : outputs) {
      rule(!output.resource || (!read.contains(output.resource.get()) &&
                                written.insert(output.resource.get()).second),
           "a resource that is bound for output must not be bound for anything else");
    }
  }

  const Weak<DescriptorHeap> heap = list.descriptor_heap();
  const DescriptorHeap::Descriptor mark = std::make_shared<int>();
  std::ranges::fill(heap->range(table.description), mark);
  list.dispatch(read, written, [=, description = table.description] {
    rule(std::ranges::count(heap->range(description), mark) == description.SizeInDescriptors,
         "descriptors must not be overwritten until the GPU has finished with them");
    run();
  });
}

struct Recorder final : Object<IDMLCommandRecorder> {
  void RecordDispatch(ID3D12CommandList* list, IDMLDispatchable* dispatchable,
                      IDMLBindingTable* bindings) override {
    checked_or_removed([&] {
      const auto& table = *static_cast<BindingTable*>(bindings);
      rule(table.description.Dispatchable == dispatchable, "a table is for one dispatchable");
      record(*static_cast<CommandList*>(list), dynamic_cast<Dispatchable&>(*dispatchable), table);
    });
  }
};

struct Device final : Object<IDMLDevice1> {
  HRESULT GetDeviceRemovedReason() override { return removed_reason; }

  HRESULT CheckFeatureSupport(DML_FEATURE feature, UINT query_size, const void* query,
                              UINT answer_size, void* answer) override {
    return checked([&] {
      if (feature == DML_FEATURE_FEATURE_LEVELS) {
        answer_query(query_size, query, answer_size, answer, highest_level);
      } else {
        answer_query(query_size, query, answer_size, answer, has_type);
      }
    });
  }

  HRESULT CreateOperator(const DML_OPERATOR_DESC* description, REFIID id, void** result) override {
    return create<Operator>(id, result, *description);
  }

  HRESULT CompileGraph(const DML_GRAPH_DESC* description, DML_EXECUTION_FLAGS flags, REFIID id,
                       void** result) override {
    if (flags == DML_EXECUTION_FLAG_NONE) {
      count_event("graphs with metacommands");
    } else if (flags != DML_EXECUTION_FLAG_DISABLE_META_COMMANDS) {
      return E_NOTIMPL;
    }
    return create<CompiledGraph>(id, result, *description);
  }

  HRESULT CreateOperatorInitializer(UINT count, IDMLCompiledOperator* const* operators, REFIID id,
                                    void** result) override {
    return count == 1 ? create<Initializer>(id, result, operators[0]) : E_NOTIMPL;
  }

  HRESULT CreateBindingTable(const DML_BINDING_TABLE_DESC* description, REFIID id,
                             void** result) override {
    return create<BindingTable>(id, result, *description);
  }

  HRESULT CreateCommandRecorder(REFIID id, void** result) override {
    return create<Recorder>(id, result);
  }

  template <class Query, class Answer>
  static void answer_query(UINT query_size, const void* query, UINT answer_size, void* answer,
                           Answer (*function)(const Query&)) {
    rule(query_size == sizeof(Query) && answer_size == sizeof(Answer), "wrong sizes for a query");
    *static_cast<Answer*>(answer) = function(*static_cast<const Query*>(query));
  }

  static DML_FEATURE_DATA_FEATURE_LEVELS highest_level(
      const DML_FEATURE_QUERY_FEATURE_LEVELS& query) {
    DML_FEATURE_LEVEL highest = DML_FEATURE_LEVEL_1_0;
    for (auto level : std::span(query.RequestedFeatureLevels, query.RequestedFeatureLevelCount)) {
      highest = level <= feature_level() ? std::max(highest, level) : highest;
    }
    return {highest};
  }

  static DML_FEATURE_DATA_TENSOR_DATA_TYPE_SUPPORT has_type(
      const DML_FEATURE_QUERY_TENSOR_DATA_TYPE_SUPPORT& query) {
    const Types missing = setting("NO_FLOAT16").empty() ? 0 : kFloats & ~kFloat32;
    return {((1 << query.DataType) & kAnyType & ~missing) != 0};
  }
};

}  // namespace

EXPORT HRESULT DMLCreateDevice(ID3D12Device*, DML_CREATE_DEVICE_FLAGS, REFIID id, void** result) {
  return create<Device>(id, result);
}
