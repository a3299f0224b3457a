"""The source uses no private name of another library, since any release may change one."""

import ast
import re
from pathlib import Path

import ranvier as rv

TREES = {path: ast.parse(path.read_text("utf-8")) for path in Path(rv.__file__).parent.rglob("*.py")}
#: Named tuples' own methods and `os._exit`, which are public despite their spelling.
DOCUMENTED = {"_asdict", "_exit", "_fields", "_make", "_replace"}


def is_private(name):
    return bool(re.fullmatch(r"_\w*[^\W_]", name)) and name not in DOCUMENTED


def foreign_private_names(trees):
    """Private modules and names that are imported; and private attributes that are read, but defined nowhere here."""
    nodes = [(path, node) for path, tree in trees.items() for node in ast.walk(tree)]
    own = {node.name for _, node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    stored = [node for _, node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    own |= {getattr(node, "attr", None) or getattr(node, "id", None) for node in stored}
    for path, node in nodes:
        match node:
            case ast.Import(names=names):
                used = [part for each in names for part in each.name.split(".")]
            case ast.ImportFrom(module=str(module), names=names) if not module.startswith("ranvier"):
                used = [*module.split("."), *(each.name for each in names)]
            case ast.Attribute(attr=name) | ast.Call(ast.Name("getattr" | "hasattr"), [_, ast.Constant(name), *_]):
                used = [name] if name not in own else []
            case _:
                continue
        yield from (f"{path}:{node.lineno} {name}" for name in used if is_private(name))


def test_the_source_uses_none():
    assert list(foreign_private_names(TREES)) == []


def test_the_scan_finds_each_way_to_use_one():
    source = "import a._b\nfrom c._d import e\nfrom f import _g\nh._i()\ngetattr(j, '_k')\nl._own = m.__name__\nl._own"
    found = foreign_private_names({"": ast.parse(source)})
    assert sorted(each.split()[-1] for each in found) == ["_b", "_d", "_g", "_i", "_k"]
