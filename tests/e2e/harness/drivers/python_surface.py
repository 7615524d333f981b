"""The public functions and methods of the Python SDKs that this interpreter has installed."""

import inspect
import re
import sys

import e2b
import e2b_code_interpreter


def _is_theirs(thing):
    return (getattr(thing, "__module__", None) or "").startswith("e2b")


def _variants(owner, member):
    """(suffix, function). Some names are one function on the class and another on an instance."""
    if isinstance(member, (staticmethod, classmethod)):
        return [("", member.__func__)]
    if inspect.isfunction(member):
        return [("", member)]
    kind = type(member).__name__
    if kind == "class_method_variant":
        return [("", member.method), (" (static)", getattr(owner, member.class_method_name))]
    if kind == "DualMethod":
        return [("", member._instance_fn), (" (static)", member._static_fn)]
    assert not (_is_theirs(type(member)) and hasattr(member, "__get__")), f"what is a {kind}?"
    return []


def _returned_classes(function):
    names = re.findall(r"[\w.]+", str(function.__annotations__.get("return", "")))
    for name in names:
        module, _, last = name.rpartition(".")
        found = getattr(sys.modules.get(module or function.__module__), last, None)
        if inspect.isclass(found) and _is_theirs(found):
            yield found


def _label(owner):
    """Both flavours have a class Commands, and both packages a class Sandbox."""
    name = owner.__name__
    if "_async" in owner.__module__ and not name.startswith("Async"):
        name = f"Async{name}"
    return f"interpreter.{name}" if "interpreter" in owner.__module__ else name


def surface():
    """Their names by code object: of all that is exported, and of the classes that it returns."""
    exported = [
        thing
        for package in (e2b, e2b_code_interpreter)
        for name, thing in vars(package).items()
        if not name.startswith("_") and _is_theirs(thing)
    ]
    found = {}
    pending = [thing for thing in exported if inspect.isclass(thing)]
    seen = set()

    def add(name, function):
        function = inspect.unwrap(getattr(function, "__func__", function))
        found.setdefault(function.__code__, set()).add(name)
        pending.extend(_returned_classes(function))

    for function in filter(inspect.isfunction, exported):
        add(function.__name__, function)
    while pending:
        cls = pending.pop()
        if cls in seen:
            continue
        seen.add(cls)
        for name in dir(cls):
            owner = next((base for base in cls.__mro__ if name in vars(base)), None)
            if name.startswith("_") or not _is_theirs(owner):
                continue
            member = vars(owner)[name]
            if isinstance(member, property):
                pending.extend(_returned_classes(member.fget))
            elif not getattr(member, "__isabstractmethod__", False):
                for suffix, function in _variants(cls, member):
                    add(f"{_label(owner)}.{name}{suffix}", function)
    return found


if __name__ == "__main__":
    print("\n".join(sorted(set().union(*surface().values()))))
