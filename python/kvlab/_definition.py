"""Finds a function's syntax tree, and the global and enclosing variables that it uses."""

import __future__

import ast
import bisect
import contextlib
import copy
import dis
import inspect
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

Definition = ast.FunctionDef | ast.Lambda

# Comparisons of bytecode skip these opcodes, which vary with what else was compiled alongside.
INCIDENTAL = {"EXTENDED_ARG", "NOP", "PUSH_NULL"}
CHANGING_METHODS = {"add", "append", "clear", "extend", "fill", "pop", "setdefault", "update"}


def inner_code(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def behaviour(code: CodeType) -> list[object]:
    """Summarizes bytecode so that the same source gives the same summary in any file or cell."""
    bytecode: Any = dis.Bytecode(code)
    kept = [step for step in bytecode if step.opname not in INCIDENTAL]
    offsets = [step.offset for step in kept]

    def place(offset: int) -> int:
        return bisect.bisect_left(offsets, offset)

    def operand(step: dis.Instruction) -> object:
        if isinstance(step.argval, CodeType):
            return behaviour(step.argval)
        if step.opcode in dis.hasjrel:
            return place(step.argval)
        is_class_name = step.argval == code.co_qualname and not code.co_flags & inspect.CO_OPTIMIZED
        return None if is_class_name else repr(step.argval)

    return [
        inspect.getargs(code),
        [(step.opname.replace("METHOD", "ATTR"), operand(step)) for step in kept],
        [(place(e.start), place(e.end), place(e.target)) for e in bytecode.exception_entries],
    ]


def compiled_like(node: Definition, code: CodeType) -> CodeType:
    outer = ast.parse(f"def outer({', '.join(code.co_freevars)}): pass")
    assert isinstance(outer.body[0], ast.FunctionDef)
    node = copy.copy(node)
    vars(node)["name"] = "<inner>"  # Otherwise a recursive call would compile as a closure.
    outer.body[0].body = [node if isinstance(node, ast.FunctionDef) else ast.Expr(node)]
    flags = code.co_flags & __future__.annotations.compiler_flag
    module = compile(ast.fix_missing_locations(outer), "", "exec", flags, dont_inherit=True)
    return inner_code(inner_code(module)[-1])[-1]


def possible_sources(code: CodeType) -> Iterator[str]:
    if code.co_filename.startswith("<timed"):  # Source under %%time is only in IPython's history.
        shell = sys.modules["IPython"].get_ipython()
        for cell in reversed(shell.history_manager.input_hist_raw):
            if cell.lstrip().startswith("%%time"):
                yield shell.transform_cell(cell.lstrip().partition("\n")[2])
    with contextlib.suppress(OSError):
        yield "".join(inspect.findsource(code)[0])


def find_definition(code: CodeType) -> Definition | None:
    """Returns the function's syntax tree, or None if its source is gone or has been edited.

    The tree has no decorators, annotations or default arguments.
    """
    for source in possible_sources(code):
        nodes = []
        with contextlib.suppress(SyntaxError):
            nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, Definition)]
        for node in sorted(nodes, key=lambda node: abs(node.lineno - code.co_firstlineno)):
            if getattr(node, "name", "<lambda>") != code.co_name:
                continue
            node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
            vars(node).update(decorator_list=[], type_params=[])
            with contextlib.suppress(SyntaxError):
                if behaviour(compiled_like(node, code)) == behaviour(code):
                    return as_top_level(node, code)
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
    """Returns the names that the opcodes in `operations` refer to, in order of first use."""
    code = inner_code(compile(ast.unparse(definition), "", "exec", dont_inherit=True))[-1]
    return list(dict.fromkeys(step.argval for step in steps(code) if step.opname in operations))


def outer_names(definition: Definition) -> list[str]:
    of_classes = {"__annotations__", "__name__", *names_in(definition, "STORE_NAME")}
    in_classes = [name for name in names_in(definition, "LOAD_NAME") if name not in of_classes]
    return list(dict.fromkeys(names_in(definition, "LOAD_GLOBAL", "STORE_GLOBAL") + in_classes))


def changed_names(definition: Definition) -> set[str]:
    """Returns the names that the function assigns as globals, or mutates, as by `x.append()`."""
    changed = set(names_in(definition, "STORE_GLOBAL"))
    for node in ast.walk(definition):
        stores = isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)
        if stores or (isinstance(node, ast.Attribute) and node.attr in CHANGING_METHODS):
            while isinstance(node, ast.Subscript | ast.Attribute):
                node = node.value
            if isinstance(node, ast.Name):
                changed.add(node.id)
    return changed


def rename(node: ast.AST, old: str, new: str) -> None:
    if isinstance(node, ast.Name) and node.id == old:
        node.id = new
    elif isinstance(node, ast.Global | ast.Nonlocal):
        node.names = [new if name == old else name for name in node.names]
    elif isinstance(node, Definition) and any(
        isinstance(part, ast.arg) and part.arg == old for part in ast.iter_child_nodes(node.args)
    ):
        node = node.args  # In the body, `old` is the parameter, so it is not renamed there.
    for child in ast.iter_child_nodes(node):
        rename(child, old, new)
