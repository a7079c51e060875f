"""Finds the source of a function as a syntax tree, and the names that it takes from outside."""

import __future__

import ast
import dis
import inspect
from collections.abc import Iterator
from types import CodeType

Definition = ast.FunctionDef | ast.Lambda

# These differ with what else was compiled at the same time.
INCIDENTAL = {"EXTENDED_ARG", "NOP", "PUSH_NULL"}


def inner_code(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def operands(code: CodeType) -> list[object]:
    return [
        operands(step.argval) if isinstance(step.argval, CodeType) else repr(step.argval)
        for step in dis.get_instructions(code)
        if step.opname not in INCIDENTAL and step.opcode not in dis.hasjrel
    ]


def compiled_like(node: Definition, code: CodeType) -> CodeType:
    outer = ast.parse(f"def outer({', '.join(code.co_freevars)}): pass")
    assert isinstance(outer.body[0], ast.FunctionDef)
    outer.body[0].body = [node if isinstance(node, ast.FunctionDef) else ast.Expr(node)]
    flags = code.co_flags & __future__.annotations.compiler_flag
    module = compile(ast.fix_missing_locations(outer), "", "exec", flags, dont_inherit=True)
    return inner_code(inner_code(module)[-1])[-1]


def find_definition(code: CodeType) -> Definition | None:
    """With no decorators, annotations or defaults. None unless its source is as it was compiled."""
    try:
        tree = ast.parse("".join(inspect.findsource(code)[0]))
        for node in ast.walk(tree):
            if not isinstance(node, Definition):
                continue
            first = [*getattr(node, "decorator_list", ()), node][0]
            if first.lineno != code.co_firstlineno:
                continue
            node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
            if isinstance(node, ast.FunctionDef):
                node.decorator_list = []
            if operands(compiled_like(node, code)) == operands(code):
                return as_top_level(node, code)
    except (OSError, SyntaxError):
        pass
    return None


def as_top_level(definition: Definition, code: CodeType) -> Definition:
    class Lift(ast.NodeTransformer):
        def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.AST:
            return ast.Global(node.names) if set(node.names) <= set(code.co_freevars) else node

    for node in ast.walk(Lift().visit(definition)):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    return definition


def steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in inner_code(code):
        yield from steps(inner)


def names_in(definition: Definition, *operations: str) -> list[str]:
    """What such instructions of it name, in the order of first use."""
    code = inner_code(compile(ast.unparse(definition), "", "exec", dont_inherit=True))[-1]
    return list(dict.fromkeys(step.argval for step in steps(code) if step.opname in operations))


def rename(definition: Definition, old: str, new: str) -> None:
    for node in ast.walk(definition):
        if isinstance(node, ast.Name) and node.id == old:
            node.id = new
        elif isinstance(node, ast.arg) and node.arg == old:
            node.arg = new
        elif isinstance(node, ast.Global | ast.Nonlocal):
            node.names = [new if name == old else name for name in node.names]
