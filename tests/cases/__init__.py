"""The case table: seeded calls of every float op, each with its meaning in PyTorch."""

from . import conv, elementwise, layers, sequence, shape

CASES = [case for family in (conv, sequence, elementwise, layers, shape) for case in family.cases()]
