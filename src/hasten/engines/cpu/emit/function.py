"""Writes one LLVM function as text.

A pure instruction is written once, in the outermost loop that has its operands. So a template can
compute an address where it needs it, and pay for it only as often as it changes.
"""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass(eq=False, slots=True)
class Value:
    """A scalar, or a vector of `lanes`. `depth` is that of the scope that defines it."""

    function: Function
    element: str
    lanes: int
    name: str
    depth: int

    @property
    def type(self) -> str:
        return type_name(self.element, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def _arithmetic(self, operation: str, left: Operand, right: Operand) -> Value:
        return self.function.binary("f" * (self.element == "float") + operation, left, right)

    def __add__(self, other: Operand) -> Value:
        return self if other == 0 else self._arithmetic("add", self, other)

    def __mul__(self, other: Operand) -> Value:
        return self if other == 1 else self._arithmetic("mul", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Operand) -> Value:
        return self._arithmetic("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self._arithmetic("sub", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return self.function.binary("fdiv", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.function.binary("fdiv", other, self)

    def __floordiv__(self, other: int) -> Value:
        """Unsigned, as are `%` and `>>`."""
        return self if other == 1 else self.function.binary("udiv", self, other)

    def __mod__(self, other: int) -> Value:
        return self - self // other * other

    def __and__(self, other: Operand) -> Value:
        return self.function.binary("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return self.function.binary("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return self.function.binary("xor", self, other)

    def __lshift__(self, other: Operand) -> Value:
        return self.function.binary("shl", self, other)

    def __rshift__(self, other: Operand) -> Value:
        return self.function.binary("lshr", self, other)


Operand = Value | int | float
Integer = Value | int


@dataclass(frozen=True)
class Cell:
    """A variable that lives across iterations. LLVM keeps it in a register."""

    address: Value
    like: Value

    def get(self) -> Value:
        text = f"load {self.like.type}, {self.address}"
        return self.like.function.ordered(text, self.like.element, self.like.lanes)

    def set(self, value: Value) -> None:
        function = self.like.function
        function.statement(f"store {function.spread(value, self.like.lanes)}, {self.address}")


@dataclass
class _Scope:
    lines: list[str] = field(default_factory=list)
    known: dict[str, Value] = field(default_factory=dict)


def type_name(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def mangled(element: str, lanes: int) -> str:
    """A type as it is spelled in the name of an intrinsic."""
    return f"v{lanes}" * bool(lanes) + {"float": "f32", "ptr": "p0"}.get(element, element)


class Function:
    def __init__(self) -> None:
        self.declarations: dict[str, None] = {}
        self._scopes = [_Scope()]
        self._cells: list[str] = []
        self._count = 0

    def body(self) -> str:
        return "\n".join([*self._cells, *self._scopes[0].lines, "ret void"])

    def _name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def statement(self, text: str) -> None:
        self._scopes[-1].lines.append(text)

    def ordered(self, text: str, element: str, lanes: int = 0) -> Value:
        """An instruction that has to stay where it is, such as a read of changing memory."""
        return self._define(text, element, lanes, len(self._scopes) - 1)

    def pure(self, text: str, element: str, lanes: int, *operands: Value) -> Value:
        depth = max((operand.depth for operand in operands), default=0)
        known = self._scopes[depth].known
        if text not in known:
            known[text] = self._define(text, element, lanes, depth)
        return known[text]

    def _define(self, text: str, element: str, lanes: int, depth: int) -> Value:
        value = Value(self, element, lanes, f"%{self._name()}", depth)
        self._scopes[depth].lines.append(f"{value.name} = {text}")
        return value

    def constant(self, number: float, element: str = "i64", lanes: int = 0) -> Value:
        if element == "float":  # LLVM spells a float as the bits of the equal double.
            text = "0x" + struct.pack(">d", float(np.float32(number))).hex()
        else:
            bits = int(element[1:])
            text = str((int(number) + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1))
        return Value(self, element, lanes, f"splat ({element} {text})" if lanes else text, 0)

    def integer(self, number: Integer) -> Value:
        return number if isinstance(number, Value) else self.constant(number)

    def vector(self, numbers: Sequence[int], element: str = "i32") -> Value:
        text = ", ".join(f"{element} {int(number)}" for number in numbers)
        return Value(self, element, len(numbers), f"<{text}>", 0)

    def spread(self, value: Value, lanes: int) -> Value:
        """`value` in each of `lanes` lanes, unless it is a vector already."""
        if value.lanes or not lanes:
            return value
        if not value.name.startswith("%"):
            return Value(self, value.element, lanes, f"splat ({value})", 0)
        text = f"insertelement {type_name(value.element, lanes)} poison, {value}, i32 0"
        first = self.pure(text, value.element, lanes, value)
        text = f"shufflevector {first}, {first.type} poison, <{lanes} x i32> zeroinitializer"
        return self.pure(text, value.element, lanes, first)

    def shuffle(self, left: Value, right: Value, order: Sequence[int]) -> Value:
        text = f"shufflevector {left}, {right}, {self.vector(order)}"
        return self.pure(text, left.element, len(order), left, right)

    def first_lane(self, value: Value) -> Value:
        if not value.lanes:
            return value
        return self.pure(f"extractelement {value}, i32 0", value.element, 0, value)

    def alike(self, *operands: Operand, lanes: int = 0) -> list[Value]:
        """The operands as values of one type."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        element = values[0].element if values else "i64"
        lanes = max([lanes, *(value.lanes for value in values)])
        return [
            self.spread(each, lanes)
            if isinstance(each, Value)
            else self.constant(each, element, lanes)
            for each in operands
        ]

    def binary(self, operation: str, left: Operand, right: Operand) -> Value:
        a, b = self.alike(left, right)
        return self.pure(f"{operation} {a}, {b.name}", a.element, a.lanes, a, b)

    def compare(self, predicate: str, left: Operand, right: Operand) -> Value:
        a, b = self.alike(left, right)
        operation = "fcmp" if a.element == "float" else "icmp"
        return self.pure(f"{operation} {predicate} {a}, {b.name}", "i1", a.lanes, a, b)

    def select(self, condition: Value, chosen: Operand, other: Operand) -> Value:
        a, b = self.alike(chosen, other, lanes=condition.lanes)
        return self.pure(f"select {condition}, {a}, {b}", a.element, a.lanes, condition, a, b)

    def cast(self, operation: str, value: Value, element: str) -> Value:
        if value.element == element:
            return value
        text = f"{operation} {value} to {type_name(element, value.lanes)}"
        return self.pure(text, element, value.lanes, value)

    def call(self, name: str, result: str, *arguments: Value) -> str:
        """Declare an intrinsic, and return the text of a call to it."""
        types = ", ".join(argument.type for argument in arguments)
        self.declarations[f"declare {result} @llvm.{name}({types})"] = None
        return f"call {result} @llvm.{name}({', '.join(map(str, arguments))})"

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        """An intrinsic whose operands and result are all of one type."""
        first, *_ = values = self.alike(*operands)
        text = self.call(f"{name}.{mangled(first.element, first.lanes)}", first.type, *values)
        return self.pure(text, first.element, first.lanes, *values)

    def fma(self, left: Operand, right: Operand, addend: Operand) -> Value:
        return self.intrinsic("fma", left, right, addend)

    def least(self, left: Integer, right: Integer) -> Integer:
        if isinstance(left, int) and isinstance(right, int):
            return min(left, right)
        return self.intrinsic("smin", left, right)

    def offset(self, pointer: Value, count: Integer, element: str = "float") -> Value:
        if count == 0:
            return pointer
        count = self.integer(count)
        text = f"getelementptr {element}, {pointer}, {count}"
        return self.pure(text, "ptr", count.lanes, pointer, count)

    def offsets(self, pointer: Value, *counts: Integer, element: str = "float") -> Value:
        """Add the counts from the outermost loop inwards, and plain numbers last."""
        values = [count for count in counts if isinstance(count, Value)]
        for value in sorted(values, key=lambda value: value.depth):
            pointer = self.offset(pointer, value, element)
        return self.offset(pointer, sum(c for c in counts if isinstance(c, int)), element)

    def cell(self, initial: Value) -> Cell:
        address = Value(self, "ptr", 0, f"%{self._name()}", 0)
        self._cells.append(f"{address.name} = alloca {initial.type}")
        cell = Cell(address, initial)
        cell.set(initial)
        return cell

    def loop(self, stop: Integer, step: int = 1) -> Iterator[Integer]:
        """A loop from zero, written by iterating over it once. It runs at least once."""
        if isinstance(stop, int) and stop <= step:
            yield 0
            return
        counter, label = self.cell(self.constant(0)), self._name()
        self._scopes.append(_Scope([f"br label %{label}", f"{label}:"]))
        position = counter.get()
        yield position
        following = self.ordered(f"add nuw nsw {position}, {step}", "i64")
        counter.set(following)
        goes_on = self.compare("slt", following, stop)
        self._close(f"br {goes_on}, label %{label}, label %{label}.end", label)

    @contextlib.contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        """Guards statements. Pure instructions may still move out, and run regardless."""
        label = self._name()
        branch = f"br {condition}, label %{label}, label %{label}.end"
        self._scopes.append(_Scope([branch, f"{label}:"]))
        yield
        self._close(f"br label %{label}.end", label)

    def _close(self, branch: str, label: str) -> None:
        inner = self._scopes.pop()
        self._scopes[-1].lines += [*inner.lines, branch, f"{label}.end:"]
