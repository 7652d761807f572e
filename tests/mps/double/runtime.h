// The layouts of the tables that clang emits for -fobjc-runtime=objfw.
#pragma once

#include <string_view>
#include <unordered_map>

namespace runtime {

struct Class;
struct Object {
  Class* isa;
};
struct Selector {
  const char* name;
  const char* types;
};
using Implementation = Object* (*)(Object*, const Selector*);
struct Method {
  Selector selector;
  Implementation implementation;
};
struct MethodList {
  void* next;
  int count;
  Method methods[];
};
struct Variable {
  const char* name;
  const char* type;
  int offset;
};
struct VariableList {
  int count;
  Variable variables[];
};
using Methods = std::unordered_map<std::string_view, Implementation>;
struct Class : Object {
  union {
    const char* base_name;
    Class* base;  // Once the class is linked.
  };
  const char* name;
  long version;
  long flags;
  long size;  // At first, minus what it adds to its base.
  VariableList* variables;
  MethodList* method_list;
  Methods* own_methods;  // Null until the class is linked.
  void* unused[5];
  int** variable_offsets;
};
struct Category {
  const char* name;
  const char* class_name;
  MethodList* method_list;
};
struct SymbolTable {
  long selector_count;
  Selector* selectors;
  short class_count;
  short category_count;
  void* definitions[];  // The classes, and then the categories.
};
struct Module {
  long version;
  long size;
  const char* name;
  SymbolTable* symbols;
};
struct Super {
  Object* receiver;
  Class* start;
};

}  // namespace runtime
