// COM objects, and what becomes of a broken rule.
#pragma once

#include "common.h"

[[noreturn]] void unexpected(const char* method);

template <class Interface>
struct Stub;
#include "stubs.h"

std::string format_id(REFIID id);

// S_OK until the device is removed.
extern std::atomic<HRESULT> removed_reason;

// Runs a method's body under the one lock. A broken rule is printed. A method that has a result
// returns E_INVALIDARG, and one that has none removes the device.
HRESULT checked(const std::function<void()>& body);
void checked_or_removed(const std::function<void()>& body);

template <class Interface>
class Object : public Stub<Interface> {
 public:
  virtual ~Object() = default;

  HRESULT QueryInterface(REFIID id, void** result) override {
    if (this->kIds.find(format_id(id)) == std::string_view::npos) {
      return E_NOINTERFACE;
    }
    AddRef();
    *result = static_cast<Interface*>(this);
    return S_OK;
  }

  ULONG AddRef() override { return ++references_; }

  ULONG Release() override {
    const ULONG left = --references_;
    if (left == 0) {
      delete this;
    }
    return left;
  }

  const std::shared_ptr<int> life = std::make_shared<int>();

 private:
  std::atomic<ULONG> references_{1};
};

template <class Kind, class... Arguments>
HRESULT create(REFIID id, void** result, Arguments&&... arguments) {
  return checked([&] {
    Kind* object = new Kind(std::forward<Arguments>(arguments)...);
    const HRESULT status = object->QueryInterface(id, result);
    object->Release();
    rule(status == S_OK, "the interface id must be one that the header gives this object");
  });
}

// How commands and descriptors refer to objects: without keeping them alive.
template <class Kind>
class Weak {
 public:
  Weak() = default;
  Weak(Kind* object) : object_(object), life_(object ? object->life : nullptr) {}

  explicit operator bool() const { return object_ != nullptr; }
  Kind* get() const {
    rule(!life_.expired(), "an object must live until the GPU has finished with it");
    return object_;
  }
  Kind* operator->() const { return get(); }

 private:
  Kind* object_ = nullptr;
  std::weak_ptr<int> life_;
};
