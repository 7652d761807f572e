#include "foundation.h"

#include <algorithm>

using test_double::check;

extern "C" __attribute__((ns_returns_retained)) id class_createInstance(Class kind);

@implementation NSObject
+ (instancetype)alloc {
  return class_createInstance(self);
}
+ (instancetype)new {
  return [[self alloc] init];
}
+ (Class)class {
  return self;
}
- (instancetype)init {
  return self;
}
@end

@interface NSConstantString : NSString
@end

@interface OwnedString : NSString {
 @public
  std::string _text;
}
@end

@implementation NSString
+ (instancetype)stringWithUTF8String:(const char*)text {
  OwnedString* string = [OwnedString new];
  string->_text = text;
  return string;
}
@end

@implementation NSConstantString
- (const char*)UTF8String {
  return static_cast<const char* const*>((__bridge void*)self)[1];  // As clang lays out a literal.
}
@end

@implementation OwnedString
- (const char*)UTF8String {
  return _text.c_str();
}
@end

@implementation NSValue
@end

@implementation NSNumber {
  long _value;
}
+ (NSNumber*)numberWithLong:(long)value {
  NSNumber* number = [NSNumber new];
  number->_value = value;
  return number;
}
+ (NSNumber*)numberWithInteger:(NSInteger)value {
  return [self numberWithLong:value];
}
- (long)longValue {
  return _value;
}
@end

@interface NSArray () {
 @protected
  std::vector<id> _objects;
}
@end

@implementation NSArray
+ (instancetype)arrayWithObjects:(const id*)objects count:(NSUInteger)count {
  NSMutableArray* array = [NSMutableArray new];
  std::for_each_n(objects, count, [&](id object) { [array addObject:object]; });
  return array;
}
- (NSUInteger)count {
  return _objects.size();
}
- (id)objectAtIndexedSubscript:(NSUInteger)index {
  return _objects.at(index);
}
- (NSUInteger)indexOfObjectIdenticalTo:(id)object {
  const auto found = std::find(_objects.begin(), _objects.end(), object);
  return found == _objects.end() ? NSNotFound : found - _objects.begin();
}
@end

@implementation NSMutableArray
- (void)addObject:(id)object {
  check(object != nil, "an array cannot hold nil");
  _objects.push_back(object);
}
@end

@interface NSDictionary () {
 @public
  std::vector<std::pair<id, id>> _entries;
}
@end

@implementation NSDictionary
- (id)objectForKeyedSubscript:(id)wanted {
  const auto found =
      std::ranges::find_if(_entries, [&](const auto& entry) { return entry.first == wanted; });
  return found == _entries.end() ? nil : found->second;
}
@end

@implementation NSMutableDictionary
- (void)setObject:(id)object forKeyedSubscript:(id)key {
  _entries.emplace(_entries.begin(), key, object);
}
@end

@interface NSError ()
@property(nonatomic, readwrite) NSString* localizedDescription;
@end

@implementation NSError
@end

@implementation NSProcessInfo
+ (NSProcessInfo*)processInfo {
  return [NSProcessInfo new];
}
- (NSString*)operatingSystemVersionString {
  return @"none";
}
- (BOOL)isOperatingSystemAtLeastVersion:(NSOperatingSystemVersion)version {
  const long minor = std::getenv("METAL_DOUBLE_IS_MACOS_14_0") ? 0 : 4;
  return std::pair(14L, minor) >= std::pair(version.majorVersion, version.minorVersion);
}
@end

namespace test_double {

NSError* make_error(const std::string& description) {
  NSError* error = [NSError new];
  error.localizedDescription = @(description.c_str());
  return error;
}

std::vector<long> integers_of(NSArray<NSNumber*>* numbers) {
  std::vector<long> integers;
  for (NSUInteger index = 0; index < numbers.count; ++index) {
    integers.push_back(numbers[index].longValue);
  }
  return integers;
}

NSArray<NSNumber*>* numbers_of(const std::vector<long>& integers) {
  NSMutableArray<NSNumber*>* numbers = [NSMutableArray new];
  for (long integer : integers) {
    [numbers addObject:@(integer)];
  }
  return numbers;
}

NSArray* keys_of(NSDictionary* dictionary) {
  NSMutableArray* keys = [NSMutableArray new];
  for (const auto& [key, object] : dictionary->_entries) {
    [keys addObject:key];
  }
  return keys;
}

}  // namespace test_double
