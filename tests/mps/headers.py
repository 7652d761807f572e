"""Writes Objective-C headers for Metal and MPS from PyObjC's metadata, for use without a Mac.

    python tests/mps/headers.py FOLDER

The metadata records each selector with its types and the macOS version that brought it. It does
not record which arguments may be nil, which methods are marked unavailable, or when an enum's
member appeared.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

VERSION = "12.2.2"
# In the order in which they import each other: (framework, PyObjC's package, metadata folder).
FRAMEWORKS = [
    ("Foundation", "Cocoa", "raw.Foundation"),
    ("Metal", "Metal", "raw"),
    ("MetalPerformanceShaders", "MetalPerformanceShaders", "raw"),
    ("MetalPerformanceShadersGraph", "MetalPerformanceShadersGraph", "raw"),
]
FOUNDATION = re.compile(
    r"NS(Mutable)?(Array|Dictionary)"
    r"|NS(Coder|Error|Exception|KeyedUnarchiver|Number|ProcessInfo|String|Value)"
)
FUNCTIONS = {
    "MTLCreateSystemDefaultDevice": "__attribute__((ns_returns_retained)) id<MTLDevice>",
    "MPSSupportsMTLDevice": "BOOL",
}
ENUM_TYPES = {"Q": "NSUInteger", "q": "NSInteger", "I": "uint32_t", "i": "int32_t"}

# What belongs to the language's runtime, or is a plain C type, and so is not in the metadata.
RUNTIME = """
#include <stddef.h>
#include <stdint.h>
typedef bool BOOL;
typedef long NSInteger;
typedef unsigned long NSUInteger;
#define YES __objc_yes
#define NO __objc_no
#define nil nullptr
constexpr NSInteger NSNotFound = __LONG_MAX__;
typedef struct { NSInteger majorVersion, minorVersion, patchVersion; } NSOperatingSystemVersion;
typedef struct { NSUInteger width, height, depth; } MTLSize;
inline MTLSize MTLSizeMake(NSUInteger width, NSUInteger height, NSUInteger depth) {
  return {width, height, depth};
}
@protocol NSObject
- (BOOL)isKindOfClass:(Class)kind;
@end
@protocol NSCopying
@end
__attribute__((objc_root_class))
@interface NSObject <NSObject> { Class isa; }
+ (instancetype)alloc;
+ (instancetype)new;
+ (Class)class;
- (instancetype)init;
@end
"""
BUILT_IN = """
    BOOL Class KeyType MTLSize NSCopying NSInteger NSObject NSUInteger ObjectType _Nonnull _Nullable
    char const double float id instancetype int int32_t int64_t long short size_t uint32_t uint64_t
    unsigned void NSOperatingSystemVersion
"""


def download(package, folder):
    """The package's definitions. Its setup.py runs only on macOS, so pip fails after unpacking."""
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--no-deps", "--no-binary=:all:", "--no-build-isolation", "--no-clean"]
        requirement = f"pyobjc-framework-{package}=={VERSION}"
        pip = subprocess.run(
            [sys.executable, "-m", "pip", "download", *options, requirement],
            cwd=scratch,
            env={**os.environ, "TMPDIR": scratch},
            capture_output=True,
            text=True,
        )
        found = sorted(Path(scratch).glob(f"*/*/metadata/{folder}/arm64-*.fwinfo"))
        if not found:
            sys.exit(f"pip did not unpack {requirement}:\n{pip.stderr}")
        return json.loads(re.sub(r"(?m)^//.*", "", found[-1].read_text()))["definitions"]


def availability(entry):
    versions = [
        f"{event}={entry[event]}"
        for event in ("introduced", "deprecated")
        if re.fullmatch(r"\d\d(\.\d+)+", entry.get(event, ""))
    ]
    return f" __attribute__((availability(macos, {', '.join(versions)})))" if versions else ""


class Writer:
    """Declares all that it can. What uses an undeclared type is left out, and so cannot be used."""

    def __init__(self):
        self.known = set(BUILT_IN.split())

    def knows(self, *types):
        words = {word for name in types for word in re.findall(r"[A-Za-z_]\w*", name)}
        return words <= self.known

    def framework(self, definitions):
        classes, protocols = definitions["classes"], definitions["formal_protocols"]
        self.known |= {*classes, *protocols}
        yield from (f"@protocol {name};" for name in protocols)
        yield from (f"@class {name}{generics(entry)};" for name, entry in classes.items())
        yield from self.enums(definitions)
        for name, meaning in sorted(definitions["typedefs"].items(), key=lambda t: "^" in t[1]):
            if name not in self.known and self.knows(meaning):
                self.known.add(name)
                is_block = "(^)" in meaning
                declarator = meaning.replace("(^)", f"(^{name})", 1)
                yield f"typedef {declarator};" if is_block else f"typedef {meaning} {name};"
        for name in bases_first(protocols, lambda entry: entry["implements"]):
            yield f"@protocol {name} {self.adopted(protocols[name]['implements'])}"
            yield from self.members(protocols[name])
        for name in bases_first(classes, lambda entry: [entry["super"]]):
            entry = classes[name]
            base = entry["super"] + ("" if entry["super"] == "NSObject" else generics(entry))
            yield f"@interface {name}{generics(entry)} : {base} {self.adopted(entry['protocols'])}"
            yield from self.members(entry)
        for name in FUNCTIONS.keys() & definitions["functions"].keys():
            entry = definitions["functions"][name]
            arguments = ", ".join(each.get("type_name", "void") for each in entry["args"])
            yield f'extern "C" {FUNCTIONS[name]} {name}({arguments}){availability(entry)};'

    def enums(self, definitions):
        for name, entry in definitions["enum_type"].items():
            if entry["type"] not in ENUM_TYPES:
                continue
            self.known.add(name)
            underlying = ENUM_TYPES[entry["type"]]
            yield f"enum {name} : {underlying} {{"
            for member, about in definitions["enum"].items():
                if about.get("enum") == name:
                    yield f"  {member} = ({underlying}){about['value'] % 2**64}u,"
            yield "};"

    def adopted(self, protocols):
        known = [name for name in protocols if name in self.known]
        return f"<{', '.join(known)}>" if known else ""

    def members(self, entry):
        methods = {(each["class_method"], each["selector"]): each for each in entry["methods"]}
        for each in {each["name"]: each for each in entry["properties"]}.values():
            getter = methods.get((False, each["name"]))
            if getter and self.knows(each["type_name"]):
                access = "readonly" if "readonly" in each["attributes"] else "readwrite"
                yield (
                    f"@property(nonatomic, {access}) {each['type_name']} {each['name']}"
                    f"{availability(getter)};"
                )
        for method in methods.values():
            types = [each["type_name"] for each in [method["retval"], *method["args"]]]
            if self.knows(*types) and not method.get("variadic"):
                yield declaration(method, *types)
        yield "@end"


def declaration(method, result, *arguments):
    labels = method["selector"].split(":")
    parts = [f"{labels[index]}:({name})a{index}" for index, name in enumerate(arguments)]
    sign = "+" if method["class_method"] else "-"
    return f"{sign} ({result}){' '.join(parts or labels)}{availability(method)};"


def generics(entry):
    parameters = entry.get("template_parameters")
    return f"<{', '.join(parameters)}>" if parameters else ""


def bases_first(entries, bases):
    def depth(name):
        return 1 + max(map(depth, bases(entries[name])), default=0) if name in entries else 0

    return sorted(entries, key=depth)


def selected(framework, definitions):
    """Of Foundation, only the few classes that Metal's interface is written in."""
    classes = {
        name: entry
        for name, entry in definitions["classes"].items()
        if "super" in entry and (framework != "Foundation" or FOUNDATION.fullmatch(name))
    }
    if framework == "Foundation":
        definitions |= {"formal_protocols": {}, "typedefs": {}, "enum_type": {}}
    return definitions | {"classes": classes}


def main(folder):
    writer, start = Writer(), RUNTIME
    for framework, package, metadata in FRAMEWORKS:
        lines = writer.framework(selected(framework, download(package, metadata)))
        header = folder / framework / f"{framework}.h"
        header.parent.mkdir(parents=True, exist_ok=True)
        header.write_text("\n".join([start, *lines, ""]))
        start = f"#import <{framework}/{framework}.h>"


if __name__ == "__main__":
    main(Path(sys.argv[1]))
