"""Writes, for each COM interface that the double has, a base class whose every method aborts.

Usage: make_stubs.py HEADERS OUTPUT
"""

import re
import sys
from pathlib import Path

INTERFACES = {
    "dxcore_interface.h": "IDXCoreAdapter IDXCoreAdapterList IDXCoreAdapterFactory",
    "d3d12.h": "ID3D12Device ID3D12Resource ID3D12Fence ID3D12CommandQueue ID3D12CommandAllocator "
    "ID3D12GraphicsCommandList ID3D12DescriptorHeap",
    "DirectML.h": "IDMLDevice1 IDMLOperator IDMLCompiledOperator IDMLOperatorInitializer "
    "IDMLBindingTable IDMLCommandRecorder",
}
DECLARATION = re.compile(r'INTERFACE\("([-\w]+)"\)\s*(\w+)\s*:\s*(?:public )?(\w+)(.*?)\};', re.S)
METHOD = re.compile(r"(?:virtual|(?=IFACEMETHOD))([^;]*?)=\s*0;")


def declarations(header):
    text = re.sub(r"//.*", "", header.read_text())
    # Methods that return a struct have a second form, for MinGW.
    text = re.sub(r"#if defined\(_MSC_VER\) \|\| !defined\(_WIN32\)([^#]*)#else[^#]*", r"\1", text)
    return {name: (id_, base, body) for id_, name, base, body in DECLARATION.findall(text)}


def stub(name, known):
    ids, methods, ancestor = [], [], name
    while ancestor != "IUnknown":
        id_, ancestor, body = known[ancestor]
        ids.append(id_.lower())
        methods += METHOD.findall(body)
    lines = [f"{method} override {{ unexpected(__PRETTY_FUNCTION__); }}" for method in methods]
    lines.append(f'static constexpr std::string_view kIds = "{" ".join(ids)}";')
    return f"template <> struct Stub<{name}> : {name} {{\n" + "\n".join(lines) + "\n};\n"


def graphics_attribute(headers):
    text = Path(headers, "directx", "dxcore_interface.h").read_text()
    first, second, third, *rest = re.search(r"D3D12_GRAPHICS,(.*)\)", text)[1].split(",")
    value = f"{{{first}, {second}, {third}, {{{','.join(rest)}}}}}"
    return f"inline constexpr GUID kDirect3d12Graphics = {value};\n"


def main(headers, output):
    stubs = [graphics_attribute(headers)]
    for header, names in INTERFACES.items():
        known = declarations(Path(headers, "directx", header))
        stubs += [stub(name, known) for name in names.split()]
    Path(output).write_text("".join(stubs))


if __name__ == "__main__":
    main(*sys.argv[1:])
