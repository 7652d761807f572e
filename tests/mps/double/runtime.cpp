// An Objective-C runtime with just enough for ARC, for code compiled with -fobjc-runtime=objfw.
#include "runtime.h"

#include <Block.h>
#include <unwind.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <vector>

#include "double.h"

using namespace runtime;
using test_double::check;

namespace {

// Lies before each object that was allocated.
struct alignas(16) Header {
  std::atomic<long> references = 1;
};

constexpr long kIsMetaclass = 2;

thread_local std::vector<Object*> autoreleased;
thread_local int open_pools = 0;

std::map<std::string_view, Class*>& classes() {
  static auto& all = *new std::map<std::string_view, Class*>;
  return all;
}

// Those whose class has yet to be linked.
std::vector<const Category*>& categories() {
  static auto& waiting = *new std::vector<const Category*>;
  return waiting;
}

void add_methods(Class& kind, const MethodList* list) {
  if (!kind.own_methods) {
    kind.own_methods = new Methods;
  }
  for (int index = 0; list && index < list->count; ++index) {
    (*kind.own_methods)[list->methods[index].selector.name] = list->methods[index].implementation;
  }
}

Class* linked_class(const char* name) {
  const auto found = classes().find(name);
  return found != classes().end() && found->second->own_methods ? found->second : nullptr;
}

// Waits if the base has not been linked yet.
bool link(Class& kind) {
  Class* base = kind.base_name ? linked_class(kind.base_name) : nullptr;
  if (kind.base_name && !base) {
    return false;
  }
  const long inherited = base ? base->size : 0;
  kind.base = base;
  kind.isa->base = base ? base->isa : &kind;
  kind.size = inherited + std::abs(kind.size);
  for (int index = 0; kind.variables && index < kind.variables->count; ++index) {
    *kind.variable_offsets[index] = kind.variables->variables[index].offset += inherited;
  }
  add_methods(kind, kind.method_list);
  add_methods(*kind.isa, kind.isa->method_list);
  return true;
}

Implementation own_method(const Class& kind, std::string_view selector) {
  const auto found = kind.own_methods->find(selector);
  return found == kind.own_methods->end() ? nullptr : found->second;
}

Implementation look_up(const Class* start, const Selector* selector) {
  for (const Class* kind = start; kind; kind = kind->base) {
    if (const Implementation found = own_method(*kind, selector->name)) {
      return found;
    }
  }
  throw std::logic_error(std::string("the Metal double has no ") + start->name + ' ' +
                         selector->name);
}

void construct(const Class* kind, Object* object) {
  if (kind) {
    construct(kind->base, object);
    if (const Implementation constructor = own_method(*kind, ".cxx_construct")) {
      constructor(object, nullptr);
    }
  }
}

void destroy(Object* object) {
  test_double::count(object->isa->name, -1);
  for (const Class* kind = object->isa; kind; kind = kind->base) {
    if (const Implementation destructor = own_method(*kind, ".cxx_destruct")) {
      destructor(object, nullptr);
    }
  }
  std::free(reinterpret_cast<Header*>(object) - 1);
}

}  // namespace

extern "C" {

extern char _NSConcreteStackBlock[], _NSConcreteMallocBlock[], _NSConcreteGlobalBlock[];
extern Class _OBJC_CLASS_NSConstantString;

static bool is_heap_block(const Object* object) {
  return static_cast<void*>(object->isa) == _NSConcreteMallocBlock;
}

// Null for what is not counted: classes, literals and blocks.
static Header* header_of(Object* object) {
  const void* isa = object->isa;
  const bool is_counted = isa != _NSConcreteStackBlock && isa != _NSConcreteGlobalBlock &&
                          isa != &_OBJC_CLASS_NSConstantString &&
                          !(object->isa->flags & kIsMetaclass);
  return is_counted ? reinterpret_cast<Header*>(object) - 1 : nullptr;
}

void __objc_exec_class(const Module* module) {
  void* const* definition = module->symbols->definitions;
  for (int index = 0; index < module->symbols->class_count; ++index) {
    auto* kind = static_cast<Class*>(*definition++);
    classes()[kind->name] = kind;
  }
  for (int index = 0; index < module->symbols->category_count; ++index) {
    categories().push_back(static_cast<const Category*>(*definition++));
  }
  for (bool progress = true; progress;) {
    progress = false;
    for (const auto& [name, kind] : classes()) {
      progress |= !kind->own_methods && link(*kind);
    }
  }
  std::erase_if(categories(), [](const Category* category) {
    Class* kind = linked_class(category->class_name);
    if (kind) {
      add_methods(*kind, category->method_list);
    }
    return kind != nullptr;
  });
}

// Real Objective-C ignores a message to nil, which here could only hide a mistake.
Implementation objc_msg_lookup(Object* receiver, const Selector* selector) {
  check(receiver, std::string("a message to nil: ") + selector->name);
  return look_up(receiver->isa, selector);
}

Implementation objc_msg_lookup_super(const Super* super, const Selector* selector) {
  return look_up(super->start, selector);
}

Object* class_createInstance(Class* kind) {
  auto* header = new (std::calloc(1, sizeof(Header) + kind->size)) Header;
  auto* object = reinterpret_cast<Object*>(header + 1);
  object->isa = kind;
  construct(kind, object);
  test_double::count(kind->name);
  return object;
}

Object* objc_retainBlock(Object* block) {
  return static_cast<Object*>(_Block_copy(block));
}

Object* objc_retain(Object* object) {
  if (object && is_heap_block(object)) {
    return objc_retainBlock(object);
  }
  if (Header* header = object ? header_of(object) : nullptr) {
    ++header->references;
  }
  return object;
}

void objc_release(Object* object) {
  if (object && is_heap_block(object)) {
    _Block_release(object);
  } else if (Header* header = object ? header_of(object) : nullptr) {
    if (--header->references == 0) {
      destroy(object);
    }
  }
}

void objc_storeStrong(Object** place, Object* object) {
  Object* old = *place;
  *place = objc_retain(object);
  objc_release(old);
}

// Only a property that holds a block comes here.
void objc_setProperty(char* owner, const Selector*, ptrdiff_t offset, Object* block, bool, bool) {
  objc_release(std::exchange(*reinterpret_cast<Object**>(owner + offset), objc_retainBlock(block)));
}

Object* objc_autorelease(Object* object) {
  if (open_pools == 0) {
    test_double::count("autoreleased with no pool");
  }
  autoreleased.push_back(object);
  return object;
}

Object* objc_autoreleaseReturnValue(Object* object) {
  return objc_autorelease(object);
}

Object* objc_retainAutorelease(Object* object) {
  return objc_autorelease(objc_retain(object));
}

Object* objc_retainAutoreleaseReturnValue(Object* object) {
  return objc_retainAutorelease(object);
}

Object* objc_retainAutoreleasedReturnValue(Object* object) {
  return objc_retain(object);
}

size_t objc_autoreleasePoolPush() {
  ++open_pools;
  test_double::count("open pools");
  return autoreleased.size();
}

void objc_autoreleasePoolPop(size_t mark) {
  while (autoreleased.size() > mark) {
    Object* object = autoreleased.back();
    autoreleased.pop_back();
    objc_release(object);
  }
  --open_pools;
  test_double::count("open pools", -1);
}

// Only C++ exceptions are thrown here. A clause for an Objective-C class cannot be matched, so it
// must come after the one that takes them.
using Personality = _Unwind_Reason_Code(int, _Unwind_Action, uint64_t, _Unwind_Exception*,
                                        _Unwind_Context*);
Personality __gxx_personality_v0;

_Unwind_Reason_Code __gnu_objc_personality_v0(int version, _Unwind_Action action, uint64_t kind,
                                              _Unwind_Exception* exception,
                                              _Unwind_Context* context) {
  return __gxx_personality_v0(version, action, kind, exception, context);
}
}
