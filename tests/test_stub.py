"""`_native.pyi` against the module. mypy's stubtest cannot read pybind11's signatures."""

import ast
import inspect
import re
from pathlib import Path

import gpuops as go
from gpuops import _native

STUB = ast.parse(Path(go.__file__).with_name("_native.pyi").read_text("utf-8"))


def is_public(name):
    return not name.startswith("_")


def declarations(scope):
    for node in scope.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.AnnAssign) and is_public(node.target.id):
            yield node.target.id, node


def compare(scope, real):
    declared = dict(declarations(scope))
    assert set(filter(is_public, declared)) == set(filter(is_public, vars(real)))
    for name, node in declared.items():
        member = getattr(real, name)
        if isinstance(node, ast.ClassDef):
            assert {ast.unparse(base) for base in node.bases} <= {
                base.__name__ for base in member.__bases__
            }
            compare(node, member)
        elif isinstance(node, ast.AnnAssign):
            assert callable(member) == ast.unparse(node.annotation).startswith("_Op"), name
        elif node.decorator_list:
            assert inspect.isdatadescriptor(member), name
        else:
            count = len(re.findall(r"\b(?:self|arg\d+): ", member.__doc__))
            assert len(node.args.posonlyargs + node.args.args) == count, name


def test_the_stub_has_the_modules_names_and_argument_counts():
    compare(STUB, _native)
