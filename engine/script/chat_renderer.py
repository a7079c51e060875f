"""Renders chats with a model's Jinja template as transformers does, and finds the assistant's text.

It exchanges JSON lines with chat_renderer.cc over descriptor 3. The first request holds the
template, and each later one holds a chat. A reply that has "error" is the last.

To find a turn in the chat's text, this also renders the chat cut off before and after that turn.
But a template may rewrite earlier turns, so such a shorter text need not match the start of the
whole one. A mark, which is a unique numbered word, is therefore added to the end of each message's
strings. Two renderings are compared from a mark that both have, and not from their starts.
"""

import copy
import gc
import importlib
import json
import re
import resource
import signal
import socket
import sys
from collections.abc import Callable, Container
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NoReturn

Json = dict[str, Any]

MOST_MEMORY = 2 << 30
THINKING_KEYS = ("reasoning_content", "reasoning", "thinking")
MARK = re.compile(r"Zq7kvlab(\d+)Zq7")
# The prompt that a template writes for a turn may end with text that the finished turn lacks, such
# as an empty thinking block. This is the most characters that such text may have.
MOST_UNMATCHED = 80
# Jinja imports these only when a template needs them, and by then no file can be opened.
LATE_IMPORTS = "encodings.unicode_escape html jinja2.debug pprint textwrap unicodedata".split()
FORBIDDEN_EVENTS = ("open", "os.", "ctypes.", "resource.", "shutil.", "socket.", "subprocess.")


class Refusal(Exception):
    """An error after which the chat is not tried again with simplified messages."""


def confine() -> None:
    """Takes away files, the network and new processes, in case Jinja's sandbox has a hole."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event.startswith(FORBIDDEN_EVENTS):
            raise Refusal(f"a template may not use {event}")

    for name in LATE_IMPORTS:
        importlib.import_module(name)
    inherited = resource.getrlimit(resource.RLIMIT_AS)[0]
    memory = inherited if 0 < inherited < MOST_MEMORY else MOST_MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    for name in ("NOFILE", "FSIZE", "NPROC", "CORE"):
        resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (0, 0))
    sys.addaudithook(audit)


def sandbox(strftime_now: Callable[[str], str]) -> Any:
    """Returns a Jinja environment with the same options, tags and functions as in transformers."""
    import jinja2.ext
    import jinja2.sandbox

    class Generation(jinja2.ext.Extension):
        """The tag {% generation %}, which marks text for training. Here it just writes its body."""

        tags = {"generation"}

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), True))

    def raise_exception(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    def tojson(
        value: Any,
        ensure_ascii: bool = False,
        indent: int | None = None,
        separators: tuple[str, str] | None = None,
        sort_keys: bool = False,
    ) -> str:
        layout: Json = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
        return json.dumps(value, ensure_ascii=ensure_ascii, **layout)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = tojson
    environment.globals.update(raise_exception=raise_exception, strftime_now=strftime_now)
    return environment


def decoded(value: Any, what: str) -> Any:
    """Parses a value that a file may store as a string of JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise Refusal(f"{what} is a string that is not JSON") from None


def messages_of(request: Json) -> list[Json]:
    """Returns the chat in OpenAI's form. The request's "roles" gives each turn's role."""
    record = request["record"]
    messages = [{"role": "system", "content": record["system"]}] if record.get("system") else []
    for role, turn in zip(request["roles"], record[request["key"]], strict=True):
        if turn.get("role") is None:
            rest = {key: value for key, value in turn.items() if key not in ("from", "value")}
            turn = rest | {"content": turn.get("value")}
        if role == "function_call":
            calls = decoded(turn["content"], "a function_call")
            calls = calls if isinstance(calls, list) else [calls]
            listed = [{"type": "function", "function": call} for call in calls]
            role, turn = "assistant", turn | {"content": "", "tool_calls": listed}
        messages.append(turn | {"role": role})
    return messages


def variables_of(record: Json) -> Json:
    tools = decoded(record.get("tools") or None, '"tools"') or None
    options = {key: record.get(key) for key in ("enable_thinking", "reasoning_effort")}
    given = {key: value for key, value in options.items() if value is not None}
    more = record.get("chat_template_kwargs") or {}
    return {**given, "tools": tools, "documents": record.get("documents"), **more}


def functions_of(message: Json) -> list[Json]:
    return [call.get("function") or call for call in message.get("tool_calls") or []]


def simplified(message: Json) -> Json:
    """Rewrites the forms that OpenAI's API allows but many templates fail on, as servers do."""
    message = copy.deepcopy({k: v for k, v in message.items() if v not in (None, [])})
    content = message.setdefault("content", "")
    if isinstance(content, list) and all(isinstance(p, dict) and "text" in p for p in content):
        message["content"] = "\n".join(part["text"] for part in content)
    for function in functions_of(message):
        function["arguments"] = decoded(function.get("arguments") or {}, '"arguments"')
    return message


@dataclass(frozen=True)
class Field:
    """A string in a message, such as its content, to which a mark can be added."""

    turn: int
    kind: str  # "text", "thinking" or "tool calls".


def with_marks(
    messages: list[Json], only: Container[int] | None = None
) -> tuple[list[Json], list[Field]]:
    """Returns a copy of the messages with a mark after each field, and a list of all the fields.

    A mark's number is its field's index in that list. `only` limits which marks are added.
    """
    messages = copy.deepcopy(messages)
    fields: list[Field] = []
    for turn, message in enumerate(messages):
        content = message.get("content")
        parts = [p for p in content if isinstance(p, dict)] if isinstance(content, list) else []
        places = [(message, key, "thinking") for key in THINKING_KEYS]
        places += [(message, "content", "text")]
        places += [(part, key, key) for part in parts for key in ("thinking", "text")]
        places += [(function, "name", "tool calls") for function in functions_of(message)]
        for holder, key, kind in places:
            text = holder.get(key)
            # The mark goes before any trailing white space, which a template may trim.
            if isinstance(text, str) and (end := len(text.rstrip())):
                if only is None or len(fields) in only:
                    holder[key] = f"{text[:end]}Zq7kvlab{len(fields)}Zq7{text[end:]}"
                fields.append(Field(turn, kind))
    return messages, fields


class Rendering:
    """A template's output with the marks removed. `at` says where each mark first occurred."""

    def __init__(self, marked: str) -> None:
        pieces = MARK.split(marked)
        self.text = "".join(pieces[::2])
        self.at: dict[int, int] = {}
        position = 0
        for before, number in zip(pieces[::2], pieces[1::2], strict=False):
            position += len(before)
            self.at.setdefault(int(number), position)

    def follow(self, other: "Rendering", marks: list[int]) -> tuple[int, int, int]:
        """Reads both texts from the last of `marks` that both have, for as long as they agree.

        Returns where the matching stretch starts and ends in this text, and how many characters of
        the other text come after it.
        """
        shared = [mark for mark in marks if mark in self.at and mark in other.at]
        mark = max(shared, key=other.at.__getitem__, default=-1)
        start, rest = self.at.get(mark, 0), other.text[other.at.get(mark, 0) :]
        pairs = zip(rest, self.text[start : start + len(rest)], strict=False)
        same = next((i for i, (a, b) in enumerate(pairs) if a != b), None)
        same = min(len(rest), len(self.text) - start) if same is None else same
        return start, start + same, len(rest) - same


class Chat:
    """One chat's text, as `apply_chat_template` gives it."""

    def __init__(self, template: Any, messages: list[Json], variables: Json, most: int) -> None:
        self.template, self.variables, self.most = template, variables, most
        try:
            self.text = self.render(messages)
        except (Refusal, MemoryError):
            raise
        except Exception:
            messages = [simplified(message) for message in messages]
            self.text = self.render(messages)
        self.messages = messages
        self.marked, self.fields = with_marks(messages)
        self.unmarked: set[int] = set()
        if not self.survives(self.marked):
            # The marks changed the text, because the template tests the contents of some strings.
            # Find those strings, and leave them unmarked.
            kept: set[int] = set()
            for mark in range(len(self.fields)):
                harmless = self.survives(with_marks(messages, kept | {mark})[0])
                (kept if harmless else self.unmarked).add(mark)
            self.marked = with_marks(messages, kept)[0]
        self.whole = Rendering(self.render(self.marked))
        if self.whole.text != self.text:
            raise Refusal("it writes another text each time")

    def render(self, messages: list[Json], prompt: bool = False, **changes: Any) -> str:
        given = self.variables | changes | {"messages": messages, "add_generation_prompt": prompt}
        pieces, size = [], 0
        for piece in self.template.generate(given):
            size += len(piece)
            if size > self.most:
                raise Refusal(f"it writes more than {self.most} characters, the limit")
            pieces.append(piece)
        return "".join(pieces)

    def survives(self, marked: list[Json]) -> bool:
        try:
            return Rendering(self.render(marked)).text == self.text
        except Exception:
            return False

    def span_of(self, turn: int) -> tuple[int, int]:
        """Returns where the model's own text for a turn starts and ends in `self.text`.

        It starts after the template's prompt for the turn, and includes the token that ends it.
        """
        whole = self.whole
        turns = {mark: self.fields[mark].turn for mark in whole.at}
        size = len(self.text)
        first = min((whole.at[m] for m in turns if turns[m] >= turn), default=size)
        earlier = [m for m in turns if turns[m] < turn and whole.at[m] <= first]
        _, begin, left = whole.follow(Rendering(self.render(self.marked[:turn], True)), earlier)
        if left > MOST_UNMATCHED:
            raise Refusal(f"kvlab cannot tell where message {turn + 1} starts in its text")
        # The turn must end by the first mark of a later message, because Gemma 4 writes a tool's
        # response in the middle of the turn that calls the tool.
        limit = min((whole.at[m] for m in turns if turns[m] > turn), default=size)
        own = [m for m in turns if turns[m] == turn and whole.at[m] <= limit]
        start, end, _ = whole.follow(Rendering(self.render(self.marked[: turn + 1])), own + earlier)
        eos = self.variables.get("eos_token")
        if eos and (found := self.text.find(eos, max(start, begin), end)) >= 0:
            end = found + len(eos)
        return begin, min(end, limit)

    def parts(self) -> tuple[list[str], list[str]]:
        """Cuts the text into unscored and scored pieces in turn. Also returns any warnings."""
        edges, notes, asked = [0], [], False
        for turn, message in enumerate(self.messages):
            asked = asked or message["role"] == "user"
            if message["role"] != "assistant" or not asked or message.get("weight") == 0:
                continue
            begin, end = self.span_of(turn)
            begin = max(begin, edges[-1])
            if self.text[begin:end].strip():
                edges += [begin, end]
            else:
                notes.append("leaves an assistant's turn with nothing to score")
        return [self.text[a:b] for a, b in zip(edges, [*edges[1:], None], strict=True)], notes

    def losses(self) -> list[str]:
        """Says what the template leaves out or garbles, apart from earlier turns' thinking."""
        shown = {self.fields[mark] for mark in {*self.whole.at, *self.unmarked}}
        notes = []
        for field in self.fields:
            message = self.messages[field.turn]
            # Some templates treat the text of a message that calls a tool as thinking.
            thinks = field.kind == "thinking" or (field.kind == "text" and functions_of(message))
            if field not in shown and (not thinks or field.turn == len(self.messages) - 1):
                notes.append(f"leaves out the {field.kind} of a message from the {message['role']}")
        if self.variables["tools"] and self.survives_without_tools():
            notes.append("leaves out the tools")
        for function in (f for message in self.messages for f in functions_of(message)):
            given = function.get("arguments")
            if isinstance(given, str) and json.dumps(given, ensure_ascii=False) in self.text:
                notes.append('quotes "arguments" that are a string and not an object')
        return notes

    def survives_without_tools(self) -> bool:
        try:
            return self.render(self.messages, tools=None) == self.text
        except Exception:
            return False

    def preamble(self) -> int:
        """Counts the bytes before the user's first message, such as a system prompt and tools."""
        for mark, field in enumerate(self.fields):
            message = self.messages[field.turn]
            if message["role"] == "user":
                size = len(str(message["content"]).strip())
                return len(self.text[: max(self.whole.at.get(mark, 0) - size, 0)].encode())
        return 0


class Renderer:
    def __init__(self) -> None:
        self.now = datetime.now()
        self.dates: set[str] = set()
        self.environment = sandbox(self.strftime_now)
        self.templates: dict[str, Any] = {}
        self.special_tokens: Json = {}

    def strftime_now(self, format: str) -> str:
        self.dates.add(date := self.now.strftime(format))
        return date

    def answer(self, request: Json) -> Json:
        if "sources" in request:
            sources = request["sources"].items()
            self.templates = {k: self.environment.from_string(text) for k, text in sources if text}
            self.special_tokens = request["special_tokens"]
            return {}
        variables = self.special_tokens | variables_of(request["record"])
        name = "tools" if variables["tools"] and "tools" in self.templates else "default"
        chat = Chat(self.templates[name], messages_of(request), variables, request["most"])
        parts, notes = chat.parts()
        notes += chat.losses()
        if any(date in parts[0] for date in self.dates):
            notes.append("writes today's date, which changes the figures from day to day,")
        return {"parts": parts, "preamble": chat.preamble(), "notes": sorted(set(notes))}


def main() -> None:
    gc.enable()
    channel = socket.socket(fileno=3).makefile("rwb")
    renderer = Renderer()
    confine()
    for line in channel:
        try:
            request = json.loads(line)
            # The timer's signal ends the process, even in the middle of native code.
            signal.setitimer(signal.ITIMER_PROF, request["seconds"])
            reply = json.dumps(renderer.answer(request), ensure_ascii=False).encode()
        except MemoryError:
            reply = b'{"error": "it needs more than %d GiB, the limit"}' % (MOST_MEMORY >> 30)
        except Exception as error:
            text = (str(error) or type(error).__name__)[:400]
            reply = json.dumps({"error": text.encode(errors="replace").decode()}).encode()
        signal.setitimer(signal.ITIMER_PROF, 0)
        channel.write(reply + b"\n")
        channel.flush()


if __name__ == "__main__":
    main()
