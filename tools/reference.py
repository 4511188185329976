"""Writes the API reference from the public headers, the package's docstrings and the commands' help.

usage: reference.py PROGRAMS FOLDER
"""

import ast
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HEADERS = ROOT / "include/framecast"
PACKAGE = ROOT / "python/framecast"
CPP_HEADERS = """client publisher subscriber result stage graph resident gather synchronizer parts channel
    core/memory core/description core/delivery core/marker core/range core/path core/account core/stream_info
    core/error core/limits"""
PYTHON_MODULES = """__init__ client publisher slot subscriber frame payload stage graph gather synchronizer
    parts channel recording values errors"""
PREFACE = "# {}\n\n{} `./dev format` writes this page from {}.\n"


@dataclass
class Declaration:
    code: str
    doc: str
    members: list["Declaration"] = field(default_factory=list)


def cell(text: str) -> str:
    return text.replace("|", "\\|")


def table(heading: str, rows: list[tuple[str, str]]) -> list[str]:
    lines = [f"| `{cell(name)}` | {cell(text)} |" for name, text in rows]
    return ["\n".join([f"| {heading} | |", "|---|---|", *lines])] if rows else []


def block(language: str, code: str) -> str:
    return f"```{language}\n{code}\n```"


# C and C++. The headers are in clang-format's layout, so indentation shows what belongs to what.

TYPE = re.compile(
    r"(?:template <.*>\n)?(?:typedef )?(?:class|struct|enum class|enum) (?:\[\[\w+\]\] )?(\w*).*\{$"
)
HIDDEN = re.compile(r"[ #}]|namespace |friend |extern |(class|struct) \w+;|// |.* to_string\((?!const Desc)")
PLUMBING = re.compile(
    r"operator(=|==|\*|->)\(|&& other\)|^~|^explicit Result|^Error\(|^Device\w+\(const detail"
)


def without_internals(text: str) -> list[str]:
    text = re.sub(r"namespace detail \{.*// namespace detail", "", text, flags=re.DOTALL)
    text = re.sub(r"^( *) private:\n.*?^(\1\};)", r"\2", text, flags=re.DOTALL | re.MULTILINE)
    text = re.sub(
        r"^ *public:\n|^// clang.*\n|\[\[nodiscard\]\] | *// NOLINT.*", "", text, flags=re.MULTILINE
    )
    text = re.sub(r"(;|,) /\* (.*) \*/", r"\1  ///< \2", text)
    text = re.sub(r"/\* (.*?) \*/", lambda c: "/// " + re.sub(r"\n *\* ", " ", c[1]), text, flags=re.DOTALL)
    return re.sub(r"\n *///<", "", text).splitlines()


def declarations(lines: list[str]) -> Iterator[Declaration]:
    doc: list[str] = []
    place = 0
    while place < len(lines):
        start, line = place, lines[place]
        place += 1
        if line.startswith("///"):
            doc += line[3:].split()
            continue
        if line and ((doc and line.startswith("#define")) or not HIDDEN.match(line)):
            place += line.startswith("template")
            while place < len(lines) and lines[place].startswith(" "):
                place += 1
            head = "\n".join(lines[start : start + 1 + line.startswith("template")])
            if TYPE.match(head):
                end = next(at for at in range(start, len(lines)) if lines[at].startswith("}"))
                body = textwrap.dedent("\n".join(lines[start + head.count("\n") + 1 : end])).splitlines()
                yield Declaration(head, " ".join(doc), list(declarations(body)))
                place = end
            else:
                code, _, remark = "\n".join(lines[start:place]).partition("///<")
                yield Declaration(code.strip(), " ".join([*doc, *remark.split()]))
        doc = []


def signature(code: str) -> str:
    code = re.sub(r"([,(])\n +", r"\1\n    ", code)
    return re.sub(r"(\)(?: const&?| &+| noexcept)*)\s*(?:\{|: \w).*", r"\1;", code, flags=re.DOTALL)


def is_function(one: Declaration) -> bool:
    return not one.members and bool(re.match(r"(?!using |#)(template .*\n)?[^={]*(\(|operator)", one.code))


def constants_like(kind: Declaration) -> str:
    return re.split(r"\W", kind.members[0].code)[0] + " and the rest"


def describe(found: list[Declaration], language: str, scope: str = "") -> list[str]:
    """Plain members as a table, then each function, and then each type under its own heading."""
    shown = [one for one in found if one.doc or not PLUMBING.search(one.code)]
    plain = [one for one in shown if not one.members and not is_function(one)]
    rows = [(" ".join(one.code.split()).rstrip(",;").removesuffix("{}"), one.doc) for one in plain]
    parts = table("Member" if scope else "Name", rows)
    for function in filter(is_function, shown):
        if not function.doc and "as()" not in function.code and "operator bool" not in function.code:
            sys.exit(f"reference.py: {signature(function.code)} has no comment")
        parts += [block(language, signature(function.code)), function.doc]
    for kind in (one for one in shown if one.members):
        name = scope + (TYPE.match(kind.code) or ["", ""])[1]
        base = re.search(r" : (?:public )?((?!std::u)[\w:]+) \{", kind.code)
        parts += [f"### {name or constants_like(kind)}", kind.doc, f"It extends `{base[1]}`." if base else ""]
        parts += describe(kind.members, language, f"{name}::")
    return parts


def header(path: Path, language: str) -> list[str]:
    return describe(list(declarations(without_internals(path.read_text()))), language)


def cpp_page() -> list[str]:
    purpose = (
        "All is in the namespace `framecast`, and `<framecast/framecast.hpp>` includes all but `device.cuh`. "
        "Each enum also has a `to_string`, but for those of errors and memory. [The C++ SDK](../sdk.md) "
        "explains how the parts fit together."
    )
    parts = [PREFACE.format("C++ API", purpose, "the headers")]
    for name in [*(f"{stem}.hpp" for stem in CPP_HEADERS.split()), "device.cuh"]:
        parts += [f"## {name}", *header(HEADERS / name, "cpp")]
    return parts


def c_page() -> list[str]:
    purpose = "All is in `<framecast/framecast.h>`. [The C API](../c.md) gives its conventions."
    return [
        PREFACE.format("C API", purpose, "the header"),
        "## framecast.h",
        *header(HEADERS / "framecast.h", "c"),
    ]


# Python.

Function = ast.FunctionDef | ast.AsyncFunctionDef


def prose(node: Function | ast.ClassDef) -> list[str]:
    text, *sections = re.split(r"^(Args|Attributes):\n", ast.get_docstring(node) or "", flags=re.MULTILINE)
    parts = [text.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        entries = re.findall(r"^    (\S+): (.*(?:\n {8}.*)*)", body, re.MULTILINE)
        heading = "Argument" if title == "Args" else "Attribute"
        parts += table(heading, [(name, " ".join(words.split())) for name, words in entries])
    return parts


def call(name: str, function: Function) -> str:
    """Without the types, which the package itself has."""
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if any(ast.unparse(one).endswith("property") for one in function.decorator_list):
        return f"**`{name}`**"
    arguments = re.sub(r"^(self|cls)(, )?(/, )?", "", ast.unparse(function.args))
    return f"**`{'await ' * isinstance(function, ast.AsyncFunctionDef)}{name}({arguments})`**"


def methods_of(kind: ast.ClassDef, classes: dict[str, ast.ClassDef]) -> dict[str, Function]:
    """With those that it has from private classes."""
    found = {one.name: one for one in kind.body if isinstance(one, Function)}
    for base in (ast.unparse(one).partition("[")[0] for one in kind.bases):
        if base in classes:
            found |= {
                name: one for name, one in methods_of(classes[base], classes).items() if name not in found
            }
    return found


def describe_class(kind: ast.ClassDef, private: dict[str, ast.ClassDef]) -> list[str]:
    methods = methods_of(kind, private)
    bases = [f"`{name}`" for name in map(ast.unparse, kind.bases) if name.partition("[")[0] not in private]
    parts = [f"## {kind.name}"]
    if "Args:" in (ast.get_docstring(kind) or ""):
        parts.append(call(kind.name, methods["__init__"]))
    parts += [*prose(kind), f"It is a kind of {' and '.join(bases)}." if bases else ""]
    fields = [f"`{ast.unparse(one.target)}`" for one in kind.body if isinstance(one, ast.AnnAssign)]
    fields = [name for name in fields if not name.startswith("`_")]
    if fields and "Attributes:" not in (ast.get_docstring(kind) or ""):
        parts.append(f"Its fields are {', '.join(fields)}.")
    for name, method in methods.items():
        if not name.startswith("_") or (name == "__getitem__" and ast.get_docstring(method)):
            parts += [call(f"{kind.name}.{name}", method), *prose(method)]
    return parts


def python_page() -> list[str]:
    purpose = (
        "All is in the package `framecast`, and `framecast.connect(...)` is `Client(...)`. Times are in "
        "seconds, and a timeout of `None` means no limit. Where `stream` is a keyword, it is a CUDA stream: "
        "PyTorch's, CuPy's, anything with `__cuda_stream__`, or a handle as an integer. "
        "Fields mean what [those of C++](cpp.md) do. "
        "[The Python SDK](../python.md) explains how the parts fit together."
    )
    modules = {path.stem: ast.parse(path.read_text()).body for path in sorted(PACKAGE.glob("*.py"))}
    imports = [one for one in modules["__init__"] if isinstance(one, ast.ImportFrom)]
    public = {alias.name for one in imports for alias in one.names} | {"cuda_device_count"}
    classes = [one for body in modules.values() for one in body if isinstance(one, ast.ClassDef)]
    private = {kind.name: kind for kind in classes if kind.name not in public}
    nodes = [
        one for name in PYTHON_MODULES.split() for one in modules[name] if getattr(one, "name", "") in public
    ]
    parts = [PREFACE.format("Python API", purpose, "the docstrings"), "## Functions"]
    for function in (one for one in nodes if isinstance(one, Function)):
        parts += [call(f"framecast.{function.name}", function), *prose(function)]
    for kind in (one for one in nodes if isinstance(one, ast.ClassDef)):
        parts += describe_class(kind, private)
    return parts


def commands_page(programs: Path) -> list[str]:
    def help_of(program: str, *words: str) -> str:
        said = subprocess.check_output([program, *words, "--help"], executable=programs / program, text=True)
        return re.sub(r" +$", "", said.strip(), flags=re.MULTILINE)

    purpose = "Every option of every command. [Commands](../commands.md) explains how they behave."
    parts = [PREFACE.format("Command options", purpose, "each command's `--help`")]
    for name in re.findall(r"^  (\w+)  ", help_of("framecast").partition("Subcommands:")[2], re.MULTILINE):
        parts += [f"## {name}", block("text", help_of("framecast", name))]
    return [*parts, "## framecastd", block("text", help_of("framecastd"))]


def main(programs: Path, folder: Path) -> None:
    pages = {"cpp": cpp_page(), "c": c_page(), "python": python_page(), "commands": commands_page(programs)}
    folder.mkdir(exist_ok=True)
    for name, parts in pages.items():
        (folder / f"{name}.md").write_text("\n\n".join(part.strip() for part in parts if part) + "\n")


main(*map(Path, sys.argv[1:]))
